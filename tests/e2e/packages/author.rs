//! `plugins keygen` and `pack`.

use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::process::Command;

use super::*;
use crate::support::projects::succeed;

#[test]
fn a_secret_key_is_private_and_is_never_overwritten() {
    let author = Author::new();
    let key = author.room.workspace.join("key");
    assert_eq!(key.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(author.room.read("key.pub").unwrap().ends_with(&format!("\n{}\n", author.key)));
    let before = author.room.read("key");
    plugins(&author.room, &["keygen", "key"]).fails_with("invalid_request");
    assert_eq!(author.room.read("key"), before);

    let library = author.build("1.0.0", &[]);
    let pack =
        |key| plugins(&author.room, &["pack", text(&library), "--key", key, "--out", "dist"]);
    assert!(!pack("RWQmade-up").fails_with("invalid_request").contains("made-up"));
    assert!(pack("key.pub").fails_with("invalid_request").contains("it is the public key"));
    author.room.write("saved", format!("\u{feff}{}", before.unwrap().replace('\n', "\r\n")));
    assert_eq!(pack("saved").ok().json()["publicKey"], author.key);
}

#[test]
fn the_same_files_give_the_same_archive_and_a_published_version_cannot_change() {
    let (author, other) = (Author::new(), Author::new());
    let library = author.build("1.0.0", &[]);
    let arm = author.for_arm(&library);
    let packed = author.pack(&[&library, &arm]).ok().json();
    assert_eq!(
        Vec::from_iter(packed["platforms"].as_object().unwrap().keys()),
        ["linux-aarch64", "linux-x86_64"]
    );

    fs::set_permissions(&library, fs::Permissions::from_mode(0o600)).unwrap();
    fs::File::open(&library).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    other.pack(&[&arm, &library]).ok();
    let archive = |author: &Author| fs::read(author.dist("tool-1.0.0.tar.gz")).unwrap();
    assert!(archive(&author) == archive(&other));
    assert_eq!(author.pack(&[&library, &arm]).ok().json()["sha256"], packed["sha256"]);

    author.pack(&[&library]).fails_with("version_exists");
    assert!(archive(&author) == archive(&other));
    assert!(
        author
            .pack(&[&library, &library])
            .fails_with("invalid_request")
            .contains("both for linux-x86_64")
    );
    let newer = author.build("1.1.0", &[]);
    assert!(
        author
            .pack(&[&newer, &arm])
            .fails_with("invalid_request")
            .contains("one version of one plugin")
    );

    // Signing an index that has been tampered with would vouch for it.
    let index = fs::read_to_string(author.dist("index.json")).unwrap();
    fs::write(author.dist("index.json"), index.replace("A drill.", "A trick.")).unwrap();
    author.pack(&[&newer]).fails_with("bad_signature");
}

#[test]
fn pack_says_what_a_library_needs_and_does_not_bring() {
    let author = Author::new();
    let folder = author.room.workspace.join("plugin");
    fs::create_dir(&folder).unwrap();
    let (helper, library) = (folder.join("libhelper.so"), folder.join("libtool.so"));
    succeed(Command::new("cc").args(["-shared", "-xc", "/dev/null", "-o", text(&helper)]));
    let links =
        ["-DID=tool", "-Wl,--no-as-needed", "-L", text(&folder), "-lhelper", "-Wl,-rpath,$ORIGIN"];
    compile_c("tests/plugins/drill.c", &library, &links);

    let alone = Author::new().pack(&[&library]).ok().json();
    let limits =
        Vec::from_iter(alone["limits"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
    let glibc = alone["platforms"]["linux-x86_64"]["glibc"].as_str().unwrap();
    assert!(
        succeed(Command::new("objdump").arg("-T").arg(&library))
            .contains(&format!("GLIBC_{glibc})"))
    );
    let needs_helper = "linux-x86_64: it needs libhelper.so, which it does not bring";
    assert_eq!(limits, [&format!("linux-x86_64: it needs glibc {glibc} or later"), needs_helper]);

    assert_eq!(author.pack(&[&folder]).ok().json()["limits"], json!(limits[..1]));
    let operator = author.operator();
    plugins(&operator, &["install", "acme/tool"]).ok();
    assert_eq!(running(&operator), "tool 1.0.0");
    assert!(operator.home.join("plugins/tool/libhelper.so").is_file());
}

#[test]
fn a_projects_folder_is_packed_with_its_links_and_without_its_secrets() {
    let author = Author::new();
    let project = &author.room.workspace;
    fs::create_dir_all(project.join("lib/empty")).unwrap();
    fs::copy(checkout().join("tests/plugins/folder/agent.py"), project.join("lib/agent.py"))
        .unwrap();
    symlink("lib/agent.py", project.join("agent.py")).unwrap();
    symlink("lib/empty", project.join("data")).unwrap();
    let acp = json!({ "command": "python3", "args": ["agent.py"], "nativeTools": "none" });
    let mut manifest =
        json!({ "id": "notes", "name": "Notes", "description": "Takes notes.", "acp": acp });
    author.room.write(".env", "API_KEY=made-up");
    author.room.write(".env.example", "API_KEY=");
    fs::copy(project.join("key"), project.join("lib/backup")).unwrap();
    let mut packed = Value::Null;
    for version in ["1.0.0", "1.0.1"] {
        manifest["version"] = json!(version);
        author.room.write("tackroom-plugin.json", manifest.to_string());
        packed = author.pack(&[Path::new(".")]).ok().json();
    }
    assert_eq!(packed["limits"], json!(["any: it needs python3, which it does not bring"]));
    assert!(packed["leftOut"].as_array().unwrap().contains(&json!("key")));
    let listed = succeed(Command::new("tar").arg("-tzf").arg(author.dist("notes-1.0.1.tar.gz")));
    let mut names = Vec::from_iter(listed.lines().map(|name| name.trim_start_matches("any/")));
    names.sort();
    let expected = ".env.example agent.py data key.pub lib/agent.py lib/empty package.json tackroom-plugin.json";
    assert_eq!(names.join(" "), expected);

    let mut operator = author.operator();
    operator.set_env("PATH", "/usr/bin:/bin");
    let mut settings = author.source();
    settings["requireSignature"] = json!(true);
    operator.configure(json!({ "plugins": settings }));
    plugins(&operator, &["install", "acme/notes"]).ok();
    let details = plugins(&operator, &["inspect", "notes"]).ok().json();
    assert_eq!(
        (&details["state"], &details["sha256"]),
        (&json!("loaded"), &packed["platforms"]["any"]["sha256"])
    );
    assert!(operator.home.join("plugins/notes/agent.py").is_symlink());
}

#[test]
#[ignore = "needs minisign"]
fn minisign_verifies_our_signatures_and_we_verify_its() {
    let mut author = Author::new();
    let folder = author.room.workspace.clone();
    let minisign = |arguments: &[&str]| {
        succeed(
            Command::new("minisign")
                .env_clear()
                .env("PATH", "/usr/bin")
                .current_dir(&folder)
                .args(arguments),
        )
    };
    let archive = "dist/tool-1.0.0.tar.gz";
    author.publish("1.0.0");
    assert!(
        minisign(&["-V", "-P", &author.key, "-m", archive]).contains("tackroom package tool 1.0.0")
    );
    minisign(&["-V", "-p", "key.pub", "-m", "dist/index.json"]);

    // Each program signs with the other's key.
    minisign(&["-G", "-W", "-s", "theirs", "-p", "theirs.pub"]);
    plugins(&author.room, &["pack", "libtool.so", "--key", "theirs", "--out", "other"]).ok();
    minisign(&["-V", "-p", "theirs.pub", "-m", "other/tool-1.0.0.tar.gz"]);
    for key in ["key", "theirs"] {
        minisign(&["-S", "-s", key, "-m", archive, "dist/index.json"]);
        author.key = author.room.read(&format!("{key}.pub")).unwrap();
        let (operator, mut settings) = (Room::new(), author.source());
        settings["requireSignature"] = json!(true);
        operator.configure(json!({ "plugins": settings }));
        plugins(&operator, &["install", "acme/tool"]).ok();
        assert_eq!(running(&operator), "tool 1.0.0");
    }
}
