//! Each kind of bad input has its own error, and leaves the installed version as it was.

use std::process::Command;

use sha2::{Digest as _, Sha256};

use super::*;
use crate::support::projects::succeed;

/// An operator who has version 1 of an author's plugin, whose version 2 is published.
fn with_an_update() -> (Author, Room) {
    let author = Author::new();
    author.publish("1.0.0");
    let operator = author.operator();
    plugins(&operator, &["install", "acme/tool"]).ok();
    author.publish("2.0.0");
    (author, operator)
}

#[track_caller]
fn refuses(operator: &Room, arguments: &[&str], code: &str) -> String {
    let state = || {
        let files =
            succeed(Command::new("find").args(["plugins", "packages"]).current_dir(&operator.home));
        (files, lock(operator))
    };
    let before = state();
    let message = plugins(operator, arguments).fails_with(code);
    assert_eq!((state(), running(operator)), (before, "tool 1.0.0".into()));
    message
}

#[test]
fn a_download_that_is_cut_changed_or_swapped_is_refused() {
    let (author, operator) = with_an_update();
    let url = |path: &str| author.web.url(&format!("{path}/tool-2.0.0.tar.gz"));
    refuses(&operator, &["install", &url("cut")], "download_cut");
    assert!(
        refuses(&operator, &["install", &url("away")], "download_failed").contains("plain HTTP")
    );
    assert!(
        refuses(&operator, &["install", "http://plain.invalid/a.tar.gz"], "invalid_request")
            .contains("plain HTTP")
    );
    refuses(&operator, &["install", &url("to"), "--key", &Author::new().key], "wrong_key");
    refuses(&operator, &["install", &url("to"), "--sha256", "sha256:0123"], "invalid_request");
    assert!(refuses(&operator, &["install", "tool@2"], "path_missing").contains("`acme/tool@2`"));

    let (archive, whole) =
        (author.dist("tool-2.0.0.tar.gz"), fs::read(author.dist("tool-2.0.0.tar.gz")).unwrap());
    let mut changed = whole.clone();
    changed[whole.len() / 2] ^= 1;
    for (content, code) in [(&whole[..100], "download_cut"), (&changed, "bad_signature")] {
        fs::write(&archive, content).unwrap();
        refuses(&operator, &["update"], code);
    }
    // The source passes off an older version and another plugin, each with its good signature.
    author.pack(&[&author.build("2.0.0", &["ID=other"])]).ok();
    for name in ["tool-1.0.0.tar.gz", "other-2.0.0.tar.gz"] {
        fs::copy(author.dist(name), &archive).unwrap();
        fs::copy(author.dist(&format!("{name}.minisig")), author.dist("tool-2.0.0.tar.gz.minisig"))
            .unwrap();
        refuses(&operator, &["update"], "package_mismatch");
    }
    let index = fs::read_to_string(author.dist("index.json")).unwrap();
    fs::write(author.dist("index.json"), index.replace("1.0.0\",", "9.0.0\",")).unwrap();
    refuses(&operator, &["install", "acme/tool"], "bad_signature");
}

#[test]
fn an_archive_that_leads_out_or_grows_too_large_or_lies_about_itself_is_refused() {
    let (author, operator) = with_an_update();
    let unpack = "rm -rf made && mkdir made && cd made && tar -xzf ../dist/tool-2.0.0.tar.gz";
    let all = "tar -czf ../made.tar.gz *";
    for (making, code) in [
        ("tar -czPf ../made.tar.gz --transform 's,^linux,../linux,' *".to_owned(), "unsafe_archive"),
        (format!("ln -s ../../key linux-x86_64/data && {all}"), "unsafe_archive"),
        // The size is refused from the entry's header, so the rest of the archive is not needed.
        ("truncate -s 2G linux-x86_64/big && tar -c linux-x86_64/big | head -c 9999 | gzip >../made.tar.gz".into(), "too_large"),
        (format!("mkdir linux-x86_64/data && (cd linux-x86_64/data && seq 10001 | xargs touch) && sed -i '/\"file\"/s/\"libtool.so\"/null/' package.json && {all}"), "too_large"),
        (format!("sed -i s/2.0.0/3.0.0/ package.json && {all}"), "package_mismatch"),
        (format!("echo >>linux-x86_64/libtool.so && {all}"), "bad_package"),
        ("echo text >../made.tar.gz".into(), "bad_package"),
    ] {
        succeed(Command::new("sh").args(["-c", &format!("{unpack} && {making}")]).current_dir(&author.room.workspace));
        let made = author.room.workspace.join("made.tar.gz");
        let hash = hex::encode(Sha256::digest(fs::read(&made).unwrap()));
        refuses(&operator, &["install", text(&made), "--sha256", &hash], code);
    }
}

#[test]
fn a_source_must_use_https_and_have_a_key_and_a_lock_must_be_readable() {
    let (author, operator) = with_an_update();
    fs::write(operator.home.join("plugins.lock"), "<<<<<<< ours").unwrap();
    plugins(&operator, &["install", "acme/tool"]).fails_with("bad_lock");
    assert_eq!(running(&operator), "tool 1.0.0");
    for (url, key, said) in [
        ("http://plain.invalid", &*author.key, "sources.acme.url: plain HTTP"),
        ("https://secure.invalid", "RWQ", "sources.acme.publicKey: not a minisign public key"),
    ] {
        operator.configure(
            json!({ "plugins": { "sources": { "acme": { "url": url, "publicKey": key } } } }),
        );
        let message = plugins(&operator, &["search"]).fails_with("invalid_config");
        assert!(message.contains(said), "{message}");
    }
}

/// Runs a script that may mount file systems, and in which `$0` is the command.
fn with_own_mounts(operator: &Room, script: &str) -> String {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("TACKROOM_HOME", &operator.home);
    succeed(command.arg(&operator.program).current_dir(&operator.workspace))
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_temporary_folder_is_named_as_a_full_disk() {
    let (_author, operator) = with_an_update();
    let script = r#"mkdir small && mount -t tmpfs -o size=4k none small &&
        ! TMPDIR=$PWD/small "$0" plugins update --json 2>/dev/null"#;
    let result: Value = serde_json::from_str(&with_own_mounts(&operator, script)).unwrap();
    assert_eq!(result["error"]["code"], "disk_full", "{result}");
    assert_eq!(running(&operator), "tool 1.0.0");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_disk_that_fills_at_any_step_leaves_the_installed_version() {
    let (_author, operator) = with_an_update();
    // Each round leaves one more page free, until the update has room.
    let script = r#"
        cp -a "$TACKROOM_HOME" saved && mount -t tmpfs -o size=8m,mode=700 none "$TACKROOM_HOME"
        cp -a saved/. "$TACKROOM_HOME" && cat /dev/zero >"$TACKROOM_HOME/ballast" 2>/dev/null
        until "$0" plugins update --json >result 2>/dev/null; do
            cat result
            diff -r saved/plugins "$TACKROOM_HOME/plugins" && cmp saved/plugins.lock "$TACKROOM_HOME/plugins.lock" || exit 1
            diff -r saved/packages "$TACKROOM_HOME/packages" || exit 1
            [ -s "$TACKROOM_HOME/ballast" ] && truncate -s -4096 "$TACKROOM_HOME/ballast" || exit 1
        done
        rm "$TACKROOM_HOME/ballast" && "$0" run hi --model tool/any --json"#;
    let said = with_own_mounts(&operator, script);
    let mut results: Vec<Value> =
        serde_json::Deserializer::from_str(&said).into_iter().map(Result::unwrap).collect();
    assert_eq!(results.pop().unwrap()["text"], "tool 2.0.0");
    assert!(
        results.len() > 3 && results.iter().all(|it| it["error"]["code"] == "disk_full"),
        "{said}"
    );
}
