//! Any bytes, as a library and as a manifest.

#![no_main]

#[path = "../../../host/src/system"]
mod system {
    pub mod transient;
}
#[path = "../../../host/src/types"]
mod types {
    mod error_code;
    pub use error_code::ErrorCode;

    /// Stands in for the host's aliases of runtimes.
    pub mod registry {
        pub fn runtime_id(spelling: &str) -> String {
            spelling.trim().to_lowercase()
        }
    }
}
#[path = "../../../host/src/plugins"]
mod plugins {
    pub mod abi {
        mod error;
        pub use error::StartError;
    }
    pub mod files;
    pub mod library;
    pub mod listing;
    pub mod manifest;
    pub mod refusal;

    use library::{HOST, Os, Platform};
    use manifest::Manifest;
    use refusal::Refusal;

    pub fn read(bytes: &[u8]) {
        for os in [Os::Linux, Os::Windows, Os::Mac] {
            if let Ok(library) = library::parse(bytes, Platform { os, ..HOST }) {
                parse(&library.manifest);
            }
        }
        str::from_utf8(bytes).into_iter().for_each(parse);
    }

    fn parse(text: &str) {
        let identity = manifest::identity(text);
        let manifest = match Manifest::parse(text) {
            Ok(manifest) => manifest,
            Err(refusal) => return assert!(!refusal.to_string().is_empty()),
        };
        let _ = manifest.check_host();
        assert_eq!(identity, (Some(manifest.id.clone()), Some(manifest.version.clone())));
        // An id becomes the name of a folder.
        let mut parts = std::path::Path::new(&manifest.id).components();
        assert!(matches!(
            (parts.next(), parts.next()),
            (Some(std::path::Component::Normal(_)), None)
        ));
        // Its one spelling reads back as itself.
        let again = Manifest::parse(&serde_json::to_string(&manifest).unwrap()).unwrap();
        assert_eq!(
            Manifest { config_schema: None, ..again },
            Manifest { config_schema: None, ..manifest }
        );
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| plugins::read(bytes));
