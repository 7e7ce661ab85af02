//! `gantry build`: its inputs, outputs, reports and exit codes.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use expect_test::expect;
use serde_json::json;

use crate::support::{Run, Sandbox, files_in, modules::launches};

#[test]
fn gives_the_same_bytes_as_opt_cold_and_warm_with_any_number_of_workers() {
    for how in [&["--no-daemon", "--workers=1"][..], &["--no-daemon", "--workers=4"], &[]] {
        let sandbox = Sandbox::new();
        let module = launches(&[1, 2, 3, 4, 5, 6, 7, 1]);
        sandbox.write("m.mlir", &module);
        sandbox.write("shifted.mlir", format!("\n{module}"));
        let expected = sandbox.expected("m.mlir");
        assert_eq!(expected.matches("tf.Mul").count(), 8);

        // Cold, from the module cache, and from the function cache.
        for (name, cached, executed) in [("m.mlir", false, 8), ("m.mlir", true, 0), ("shifted.mlir", false, 0)] {
            let report = sandbox.build(&[&[name], how].concat());
            let output = format!("gantry-out/{name}");
            assert_eq!(sandbox.read(&output), expected);
            assert_eq!(
                (&report["modules"][0]["cached"], &report["shards"]["executed"]),
                (&json!(cached), &json!(executed))
            );
            fs::remove_file(sandbox.path(output)).unwrap();
        }
        assert_eq!(sandbox.daemon_pid().is_some(), how.is_empty());
    }
}

#[test]
fn reports_the_session_and_each_shard_s_partition() {
    let sandbox = Sandbox::new();
    sandbox.write("a/m.mlir", launches(&[1, 2, 3]));
    let report = sandbox.build(&["a/m.mlir", "--no-daemon", "--tag", "team=speech"]);
    assert_eq!(report["status"], "succeeded");
    assert_eq!(
        (&report["modules"][0]["input"], &report["modules"][0]["output"]),
        (&json!("a/m.mlir"), &json!("gantry-out/m.mlir"))
    );
    assert_eq!(report["shards"], json!({"total": 4, "cached": 0, "executed": 4}));
    assert_eq!(report["executables"], json!({"total": 0, "cached": 0, "executed": 0}));

    let record = sandbox.query(&["sessions", "show", "last"]);
    assert_eq!((&record["session"], &record["metadata"]["tags"]["team"]), (&report["session"], &json!("speech")));
    let shards = record["modules"][0]["shards"].as_array().unwrap();
    let mut partitions: Vec<_> = shards.iter().map(|shard| shard["partition"].as_str().unwrap()).collect();
    for (shard, partition) in shards.iter().zip(&partitions) {
        assert!(shard["attempts"][0]["worker"].as_str().unwrap().starts_with(partition), "{shard}");
    }
    partitions.sort_unstable();
    assert_eq!(partitions, ["gpu", "host", "host", "tpu"]);
}

#[test]
fn leaves_an_identical_output_alone_and_mends_a_changed_one() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    sandbox.build(&["m.mlir"]);
    let inode = || fs::metadata(sandbox.path("gantry-out/m.mlir")).unwrap().ino();
    let first = inode();
    sandbox.build(&["m.mlir"]);
    assert_eq!(inode(), first);

    sandbox.write("gantry-out/m.mlir", sandbox.read("gantry-out/m.mlir").replace("Mul", "Div"));
    sandbox.build(&["m.mlir"]);
    assert_eq!(sandbox.read("gantry-out/m.mlir"), sandbox.expected("m.mlir"));
}

#[test]
fn builds_a_directory_without_its_own_outputs() {
    let sandbox = Sandbox::new();
    let odd = OsStr::from_bytes(b"odd \xff\n$name.mlir");
    for name in ["m.mlir".as_ref(), "deep/er/m.mlir".as_ref(), ".hidden/m.mlir".as_ref(), "notes.txt".as_ref(), odd] {
        sandbox.write(name, launches(&[1]));
    }
    for _ in 0..2 {
        assert_eq!(sandbox.build(&[".", "m.mlir", "--out-dir=out"])["modules"].as_array().unwrap().len(), 3);
    }
    let out = sandbox.path("out");
    assert_eq!(files_in(&out), [out.join("deep/er/m.mlir"), out.join("m.mlir"), out.join(odd)]);
}

#[test]
fn outputs_never_replace_an_input_or_each_other() {
    let sandbox = Sandbox::new();
    sandbox.write("a/m.mlir", launches(&[1]));
    sandbox.write("b/m.mlir", launches(&[2]));
    std::os::unix::fs::symlink("a", sandbox.path("link")).unwrap();
    sandbox.build_command(&["a/m.mlir", "b/m.mlir"]).run().exits_with(2).says("would both be written to");
    sandbox.build_command(&["a/m.mlir", "--out-dir=link"]).run().exits_with(2).says("would replace the input");
    assert_eq!(sandbox.read("a/m.mlir"), launches(&[1]));
    assert!(!sandbox.path("gantry-out").exists());
}

#[test]
fn one_bad_module_does_not_stop_the_others() {
    let sandbox = Sandbox::new();
    let bad = launches(&[1]).replace("(%a, %b)", "(%a, %missing)");
    sandbox.write("bad.mlir", &bad);
    sandbox.write("twin.mlir", &bad);
    sandbox.write("good.mlir", launches(&[1]));
    let inputs = ["bad.mlir", "twin.mlir", "absent.mlir", "good.mlir", "--no-daemon"];
    let finished = sandbox.build_command(&inputs).run().exits_with(1);
    let report = finished.says("bad.mlir:7:").says("twin.mlir:7:").says("cannot read absent.mlir").json();

    let statuses: Vec<_> =
        report["modules"].as_array().unwrap().iter().map(|module| module["status"].clone()).collect();
    assert_eq!(statuses, ["failed", "failed", "succeeded", "failed"]);
    assert_eq!(files_in(&sandbox.path("gantry-out")), [sandbox.path("gantry-out/good.mlir")]);
    assert_eq!(sandbox.sessions()[0]["status"], "failed");
    // A failure is not cached.
    assert_eq!(
        sandbox.build_command(&["bad.mlir", "--no-daemon"]).run().exits_with(1).json()["modules"][0]["cached"],
        false
    );
}

#[test]
fn points_at_an_unknown_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    let mut build =
        sandbox.gantry(&["build", "m.mlir", "-q", "--no-daemon", "--pipeline=cse,tf-device-lunch-outlining"]);
    expect![[r#"
        error: unknown pass `tf-device-lunch-outlining`
         --> <pipeline>:1:5
          |
        1 | cse,tf-device-lunch-outlining
          |     ^^^^^^^^^^^^^^^^^^^^^^^^^
          |
          = hint: did you mean `tf-device-launch-outlining`?
    "#]]
    .assert_eq(&build.run().exits_with(2).stderr);
}

#[test]
fn says_when_a_module_yields_no_device_function_even_from_the_cache() {
    let sandbox = Sandbox::new();
    for name in ["first.mlir", "second.mlir"] {
        sandbox.write(name, launches(&[]));
        sandbox.build_command(&[name]).run().success().says("yields no device function").says(&format!("--> {name}"));
    }
    sandbox.write("m.mlir", launches(&[1]));
    assert_eq!(sandbox.build_command(&["m.mlir", "--quiet"]).run().success().stderr, "");
}

#[test]
fn an_output_that_cannot_be_written_is_an_infrastructure_fault() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    sandbox.write("gantry-out", "a file");
    let report = sandbox.build_command(&["m.mlir"]).run().exits_with(3).says("cannot write gantry-out/m.mlir").json();
    assert_eq!((&report["status"], &report["modules"][0]["output"]), (&json!("failed"), &json!(null)));
}

#[test]
fn a_module_line_names_its_pipeline_unless_that_is_empty() {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[1]));
    sandbox.gantry(&["build", "m.mlir", "-p", "cse"]).run().success().says("(pipeline cse, ");
    assert!(!sandbox.gantry(&["build", "m.mlir", "-p", ""]).run().success().stderr.contains("(pipeline"));
}
