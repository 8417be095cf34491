//! The middleware benchmark on Extism, a WebAssembly plugin host. Needs `scripts/install-extism`.

#![allow(unsafe_code, reason = "Extism's library has a C interface")]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use libloading::Library;

use crate::checkout;
use crate::measure::{Samples, report};
use crate::middleware::{BenchPlugin, KIB};

type Plugin = *mut c_void;
type New =
    unsafe extern "C" fn(*const u8, u64, *const c_void, u64, bool, *mut *mut c_char) -> Plugin;
type Call = unsafe extern "C" fn(Plugin, *const c_char, *const u8, u64) -> i32;

pub fn run() {
    let (extism, filter, text) =
        (Extism::load(), BenchPlugin::load("in-process"), "x".repeat(64 * KIB));
    assert_eq!(extism.call(c"transformed", &text), text.to_uppercase().as_bytes());
    for function in [c"unchanged", c"transformed"] {
        let name = function.to_str().unwrap();
        let theirs = Samples::time(200, 20, || drop(extism.call(function, &text)))
            .report(&format!("{name}, 64 KiB, Extism"));
        let ours = filter.pass(name, text.len()).report(&format!("{name}, 64 KiB, Tackroom"));
        report("  times faster", format_args!("{:.1}", theirs.div_duration_f64(ours)));
    }
}

struct Extism {
    plugin: Plugin,
    call: Call,
    output_data: unsafe extern "C" fn(Plugin) -> *const u8,
    output_length: unsafe extern "C" fn(Plugin) -> u64,
}

impl Extism {
    fn load() -> Self {
        let (path, module) = (
            checkout().join(".tools/extism/extism_sys/libextism_sys.so"),
            include_bytes!("extism.wat"),
        );
        // SAFETY: the signatures are those of `extism.h`, and the library is never unloaded.
        unsafe {
            let library =
                Box::leak(Box::new(Library::new(path).expect("run scripts/install-extism")));
            let (new, mut error) =
                (library.get::<New>("extism_plugin_new").unwrap(), ptr::null_mut());
            let plugin =
                new(module.as_ptr(), module.len() as u64, ptr::null(), 0, false, &mut error);
            assert!(!plugin.is_null(), "{:?}", CStr::from_ptr(error));
            Self {
                plugin,
                call: *library.get("extism_plugin_call").unwrap(),
                output_data: *library.get("extism_plugin_output_data").unwrap(),
                output_length: *library.get("extism_plugin_output_length").unwrap(),
            }
        }
    }

    /// The output is copied out, as a host must before its next call.
    fn call(&self, function: &CStr, input: &str) -> Vec<u8> {
        let Self { plugin, call, output_data, output_length } = *self;
        // SAFETY: the input is lent for the call, and the output is valid until the next one.
        unsafe {
            assert_eq!(call(plugin, function.as_ptr(), input.as_ptr(), input.len() as u64), 0);
            match output_length(plugin) as usize {
                0 => Vec::new(),
                length => std::slice::from_raw_parts(output_data(plugin), length).to_vec(),
            }
        }
    }
}
