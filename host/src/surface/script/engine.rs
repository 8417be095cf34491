//! The thread that holds QuickJS. The engine is built without a module loader and without its
//! `std` and `os` libraries, so the functions given to it here are its only way out.

use std::sync::{Arc, mpsc as blocking};

use rquickjs::context::EvalOptions;
use rquickjs::{Context, Ctx, Exception, Function, Object, Persistent, Promise, Runtime};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Script, interrupt, stopped};

const PRELUDE: &str = include_str!("prelude.js");
const STACK_BYTES: usize = 2 << 20;
/// Beyond the script's share, there is room for the host's functions that it calls.
const THREAD_STACK_BYTES: usize = 4 * STACK_BYTES;
/// What QuickJS throws when it has no memory left for an error.
const NO_MEMORY: &str = "null";
const RESERVE_BYTES: usize = 64 << 10;
const MAX_ERROR_BYTES: usize = 8 << 10;

/// What the engine tells its supervisor.
pub(super) enum Note {
    Line(String),
    Call {
        number: u32,
        id: String,
        args: String,
    },
    /// It has done all that it can with its code, or with one more result.
    Idle,
    Ended(Result<(), String>),
}

pub(super) struct Engine {
    pub(super) notes: mpsc::Receiver<Note>,
    /// Takes each call's number with its result as JSON.
    pub(super) results: blocking::Sender<(u32, String)>,
}

impl Engine {
    pub(super) fn start(script: Script, stop: CancellationToken) -> std::io::Result<Self> {
        // With room for one note, a script cannot get ahead of the limits that they count towards.
        let (tell, notes) = mpsc::channel(1);
        let (results, inbox) = blocking::channel();
        let thread = std::thread::Builder::new().name("script".into());
        thread.stack_size(THREAD_STACK_BYTES).spawn(move || {
            let limit = script.limits.memory >> 20;
            let ended = run(script, &tell, &inbox, &stop).map_err(|mut error| {
                if error == NO_MEMORY || error.starts_with("InternalError: out of memory") {
                    return stopped(format_args!("the memory limit of {limit} MiB"));
                }
                error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
                format!("The script failed: {}", error.trim_end())
            });
            let _ = tell.blocking_send(Note::Ended(ended));
        })?;
        Ok(Self { notes, results })
    }
}

fn run(
    script: Script,
    tell: &mpsc::Sender<Note>,
    inbox: &blocking::Receiver<(u32, String)>,
    stop: &CancellationToken,
) -> Result<(), String> {
    let runtime = Runtime::new().map_err(|error| error.to_string())?;
    let memory = script.limits.memory;
    runtime.set_memory_limit(memory);
    runtime.set_max_stack_size(STACK_BYTES);
    let context = Context::full(&runtime).map_err(|error| error.to_string())?;
    interrupt::install(&context, stop.clone());

    let driver = within(&context, |ctx| Ok(Persistent::save(&ctx, begin(&ctx, script, tell)?)))?;
    loop {
        let ended = within(&context, |ctx| {
            // A job that throws has no caller to tell: only the script's own promise counts.
            while !stop.is_cancelled() && ctx.drain_jobs().is_err() {}
            let driver = driver.clone().restore(&ctx)?;
            let over = driver.get::<_, bool>("ended")? && driver.get::<_, u32>("open")? == 0;
            over.then(|| driver.get::<_, Option<String>>("error")).transpose()
        })?;
        if let Some(error) = ended {
            return error.map_or(Ok(()), Err);
        }
        // A script that fills the memory leaves none for the job that would report it.
        if runtime.memory_usage().malloc_size as usize > memory - RESERVE_BYTES {
            return Err(NO_MEMORY.to_owned());
        }
        let _ = tell.blocking_send(Note::Idle);
        let result = inbox.recv().map_err(|error| error.to_string())?;
        within(&context, |ctx| {
            driver.clone().restore(&ctx)?.get::<_, Function<'_>>("settle")?.call::<_, ()>(result)
        })?;
    }
}

/// Runs `work` in the engine, and puts what it throws into words.
fn within<T>(
    context: &Context,
    work: impl for<'js> FnOnce(Ctx<'js>) -> rquickjs::Result<T>,
) -> Result<T, String> {
    context.with(|ctx| {
        work(ctx.clone()).map_err(|error| {
            if !error.is_exception() {
                return error.to_string();
            }
            let thrown = ctx.catch();
            let stack = thrown.as_exception().and_then(Exception::stack);
            let text =
                thrown.get::<rquickjs::Coerced<String>>().map_or(NO_MEMORY.into(), |it| it.0);
            stack.map_or(text.clone(), |stack| format!("{text}\n{stack}"))
        })
    })
}

/// Installs `tools` and `console`, starts the code, and gives the prelude's driver.
fn begin<'js>(
    ctx: &Ctx<'js>,
    Script { code, catalogue, hits, .. }: Script,
    tell: &mpsc::Sender<Note>,
) -> rquickjs::Result<Object<'js>> {
    let host = Object::new(ctx.clone())?;
    let sender = |tell: mpsc::Sender<Note>| move |note| drop(tell.blocking_send(note));
    let (print, call) = (sender(tell.clone()), sender(tell.clone()));
    host.set("print", Function::new(ctx.clone(), move |line: String| print(Note::Line(line))))?;
    let call = move |number: u32, id: String, args: String| call(Note::Call { number, id, args });
    host.set("call", Function::new(ctx.clone(), call))?;
    let searched = Arc::clone(&catalogue);
    let search = move |query: String, limit: f64| {
        let limit = if limit >= 1.0 { limit as usize } else { hits };
        Value::from(searched.summaries(&query, limit)).to_string()
    };
    host.set("search", Function::new(ctx.clone(), search))?;
    let describe = move |ctx: Ctx<'_>, id: String| match catalogue.describe(&id) {
        Ok(tool) => Ok(tool.to_string()),
        Err(unknown) => Err(Exception::throw_message(&ctx, &unknown)),
    };
    host.set("describe", Function::new(ctx.clone(), describe))?;
    let driver: Object<'js> = ctx.eval::<Function<'js>, _>(PRELUDE)?.call((host,))?;

    // Models write both a program whose last expression is its value, and a function's body. Only
    // compiling can fail here, so nothing runs twice: what the code throws rejects its promise.
    let start = |source: String| {
        let mut options = EvalOptions::default();
        (options.strict, options.promise) = (false, true);
        options.filename = Some("script".to_owned());
        ctx.eval_with_options::<Promise<'js>, _>(source, options)
    };
    let started = start(code.clone()).or_else(|_| {
        ctx.catch();
        start(format!("(async () => {{{code}\n}})()"))
    })?;
    driver.get::<_, Function<'js>>("watch")?.call::<_, ()>((started,))?;
    Ok(driver)
}
