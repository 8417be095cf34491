//! A plugin that shares nothing with its host. It has its own allocator and its own definition of
//! `cancel/1`, whose signature is changed if its config says `"changed": true`.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::time::Duration;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;
use tackroom_plugin_api::abi::Table as _;
use tackroom_plugin_api::*;

/// Hands out addresses from inside the system's blocks, so that a `free` by the other side crashes.
struct Shifted;

#[global_allocator]
static ALLOCATOR: Shifted = Shifted;

// SAFETY: each block is the tail of a system block that is longer by one alignment.
unsafe impl GlobalAlloc for Shifted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Ok((whole, shift)) = padded(layout) else { return ptr::null_mut() };
        // SAFETY: `whole` is not empty.
        let block = unsafe { System.alloc(whole) };
        if block.is_null() { block } else { block.wrapping_add(shift) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Ok((whole, shift)) = padded(layout) {
            // SAFETY: this undoes `alloc`.
            unsafe { System.dealloc(block.sub(shift), whole) }
        }
    }
}

fn padded(layout: Layout) -> Result<(Layout, usize), std::alloc::LayoutError> {
    Layout::new::<u64>().extend(layout)
}

macro_rules! cancel_table {
    ($module:ident, $id:ty) => {
        mod $module {
            use std::ffi::c_void;

            #[repr(C)]
            #[derive(abi_stable::StableAbi)]
            pub struct CancelTable {
                pub cancel: Option<unsafe extern "C" fn(ctx: *mut c_void, call: $id)>,
            }
        }
    };
}
cancel_table!(faithful, u64);
cancel_table!(changed, u32);

type GetTable = unsafe extern "C" fn(*mut c_void, *const c_char) -> *const c_void;
static SDK_TABLES: OnceLock<Option<GetTable>> = OnceLock::new();
static CANCEL_LAYOUT: OnceLock<&TypeLayout> = OnceLock::new();

unsafe extern "C" fn layout(name: *const c_char) -> *const c_void {
    // SAFETY: the host passes a NUL-terminated name.
    let asked = unsafe { CStr::from_ptr(name) } == abi::CancelTable::NAME;
    CANCEL_LAYOUT.get().filter(|_| asked).map_or(ptr::null(), |ours| ptr::from_ref(*ours).cast())
}

unsafe extern "C" fn get_table(ctx: *mut c_void, name: *const c_char) -> *const c_void {
    static LAYOUTS: abi::LayoutTable = abi::LayoutTable { layout: Some(layout) };
    // SAFETY: the host passes a NUL-terminated name, and the SDK's own context.
    unsafe {
        match SDK_TABLES.get() {
            Some(Some(sdk)) if CStr::from_ptr(name) != abi::LayoutTable::NAME => sdk(ctx, name),
            _ => ptr::from_ref(&LAYOUTS).cast(),
        }
    }
}

struct Reader;

#[async_trait]
impl AgentHarness for Reader {
    fn info(&self) -> HarnessInfo {
        HarnessInfo::new("foreign", "Foreign")
    }

    async fn supports(&self, _: &ModelQuery) -> Result<Support, Failure> {
        Ok(Support::claim())
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let read = ToolCall::new("read", serde_json::json!({ "path": attempt.prompt }));
        turn.emit_text(&turn.call_tool(&read).await?.text);
        Ok(Outcome::Completed)
    }
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let changed = api.config::<serde_json::Value>()?["changed"] == true;
    let ours = if changed { changed::CancelTable::LAYOUT } else { faithful::CancelTable::LAYOUT };
    CANCEL_LAYOUT.get_or_init(|| ours);
    api.register_provider(Provider::new("foreign", "Foreign"));
    api.register_agent_harness(Reader);
    Ok(())
}

const FIELDS: Manifest = Manifest {
    id: "foreign",
    name: "Foreign",
    description: "Reads the file that the prompt names.",
    providers: &["foreign"],
    ..Manifest::new("1.0.0")
};

#[unsafe(export_name = "tackroom_manifest_foreign")]
static MANIFEST: [u8; FIELDS.json_len()] = FIELDS.to_json();

#[unsafe(export_name = "tackroom_entry_foreign")]
unsafe extern "C" fn entry(host: *const abi::Host, plugin: *mut abi::Plugin) -> abi::Status {
    // SAFETY: this is the entry, so its caller keeps the entry's contract.
    unsafe {
        let status = enter(host, plugin, register);
        let sdk = (*plugin).get_table.replace(get_table);
        SDK_TABLES.get_or_init(|| sdk);
        status
    }
}
