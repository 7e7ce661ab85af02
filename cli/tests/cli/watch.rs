//! `gantry build --watch`.

use std::fs;

use rustix::process::Signal;

use crate::support::{Run, Running, Sandbox, modules::launches, wait_until};

fn wait_for_output(sandbox: &Sandbox, watcher: &Running, input: &str, output: &str) {
    let expected = Some(sandbox.expected(input));
    wait_until(output, || fs::read_to_string(sandbox.path(output)).ok() == expected);
    wait_until("the build to end", || watcher.stderr().ends_with("Ctrl-C ends\n"));
}

#[test]
fn rebuilds_a_file_that_an_editor_replaces_and_outlives_a_bad_edit() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    let watcher = sandbox.build_command(&["m.mlir", "--watch"]).start();
    wait_for_output(&sandbox, &watcher, "m.mlir", "gantry-out/m.mlir");

    sandbox.write("m.mlir", "module {");
    wait_until("the failure", || watcher.stdout().contains("\"failed\""));
    sandbox.write(".m.mlir.swp", launches(&[2]));
    fs::rename(sandbox.path(".m.mlir.swp"), sandbox.path("m.mlir")).unwrap();
    wait_for_output(&sandbox, &watcher, "m.mlir", "gantry-out/m.mlir");

    watcher.signal(Signal::INT);
    watcher.finish().exits_with(130);
}

#[test]
fn finds_new_modules_and_lets_go_of_the_store_between_builds() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    let watcher = sandbox.build_command(&[".", "--watch", "--no-daemon"]).start();
    wait_for_output(&sandbox, &watcher, "m.mlir", "gantry-out/m.mlir");
    // Neither this build's reads nor its outputs are changes.
    sandbox.build(&["m.mlir", "--no-daemon", "--out-dir=gantry-out/other"]);
    assert_eq!(watcher.stdout().lines().count(), 1);

    sandbox.write("new/n.mlir", launches(&[2]));
    wait_for_output(&sandbox, &watcher, "new/n.mlir", "gantry-out/new/n.mlir");
}

/// No toolchain is installed here, so each build fails, but only once it has recorded its input.
#[test]
fn rebuilds_a_saved_model_when_only_its_variables_change() {
    let sandbox = Sandbox::new();
    sandbox.write("model/saved_model.pb", "graph");
    sandbox.write("model/variables/variables.index", "before");
    let watcher = sandbox.build_command(&["model", "--watch"]).start();
    let input_after = |builds: usize| {
        wait_until("the build to end", || watcher.stderr().matches("Ctrl-C ends").count() >= builds);
        sandbox.query(&["sessions", "show", "last"])["modules"][0]["input"]["digest"].as_str().unwrap().to_owned()
    };
    let before = input_after(1);
    sandbox.write("next", "after");
    fs::rename(sandbox.path("next"), sandbox.path("model/variables/variables.index")).unwrap();
    assert_ne!(input_after(2), before);
}
