//! `tackroom plugins new` and `tackroom plugins sdk`.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::output::Output;
use super::terminal::flat;
use crate::Error;
use crate::frontends::scaffold::{self, Language, Name};

#[derive(clap::Args)]
pub(super) struct Options {
    /// A new or empty folder, after which the plugin, its provider and its harness are named
    dir: PathBuf,
    /// The project's language
    #[arg(long, value_enum, ignore_case = true, default_value = "rust")]
    lang: Language,
    /// Use this name in place of the folder's
    #[arg(long)]
    id: Option<String>,
}

pub(super) fn new(options: &Options, output: &Output) -> Result<ExitCode, Error> {
    let folder = scaffold::locate(&options.dir)?;
    let named = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = Name::new(options.id.as_deref().unwrap_or(&named))?;
    scaffold::project(&folder, &name, options.lang)?;

    let library = |built| Some(format!("{built}/{DLL_PREFIX}{}{DLL_SUFFIX}", name.library()));
    let (build, built, library) = match options.lang {
        Language::Rust => ("cargo build", "target/debug", library("target/debug")),
        Language::C => ("make", ".", library(".")),
        Language::Python => {
            ("python3 -m pip install --target vendor -r requirements.txt", ".", None)
        }
        Language::TypeScript => ("npm install && npm run build", ".", None),
    };
    let (id, dir) = (name.id(), folder.to_string_lossy());
    let created =
        json!({ "id": id, "dir": dir, "lang": options.lang, "build": build, "library": library });
    output.result(&created, |_| {
        let (dir, plugin) = (flat(&dir), library.as_deref().unwrap_or(built));
        let model = if library.is_some() { "any" } else { "default" };
        format!(
            "Created the plugin {id:?} in {dir}. In that folder:\n\n  {build}\n  \
             tackroom run Hello --model {id}/{model} --plugin-dir {built}\n  \
             tackroom plugins check {plugin}\n"
        )
    })
}

pub(super) fn sdk(dir: &Path, output: &Output) -> Result<ExitCode, Error> {
    let folder = scaffold::locate(dir)?;
    scaffold::sdk(&folder)?;
    let dir = folder.to_string_lossy();
    output.result(&json!({ "dir": dir }), |_| format!("Wrote the SDK to {}.\n", flat(&dir)))
}
