//! `gantry.toml`, and commands as toolchains.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::{Run, Sandbox, modules::launches, wait_for, wait_until};

fn with_script(script: &str, limits: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.mlir", launches(&[2]));
    sandbox.write("tool.sh", script.replace("WORK", sandbox.path("").to_str().unwrap()));
    let command = "[commands.tool]\ncommand = ['/bin/sh', 'tool.sh']\npasses = ['work{level}']";
    sandbox.write("gantry.toml", format!("[build]\npipeline = 'tool:work'\n[toolchain]\n{limits}\n{command}"));
    sandbox
}

#[test]
fn mlir_opt_transforms_one_partition() {
    assert!(Path::new("/usr/bin/mlir-opt-19").exists(), "run: apt-get install mlir-19-tools");
    let sandbox = Sandbox::new();
    let unused = "%unused = arith.constant 7 : i32\n%factor =";
    sandbox.write("m.mlir", launches(&[2, 3]).replace("%factor =", unused));
    let config = "\u{feff}[pipelines]\r\ntidy = 'tf-device-launch-outlining,func.func(llvm:cse)'\r\n[commands.llvm]\r\n\
        command = ['/usr/bin/mlir-opt-19']\r\npasses = ['cse']\r\npartitions = ['gpu']";
    sandbox.write("gantry.toml", config);
    let report = sandbox.query(&["build", "m.mlir", "-p", "tidy"]);
    assert_eq!(report["shards"], json!({"total": 1, "cached": 0, "executed": 1}));
    assert_eq!(sandbox.read("gantry-out/m.mlir").matches("arith.constant").count(), 1);
}

#[test]
fn only_listed_passes_and_options_run() {
    let sandbox = with_script("env > WORK/environment; cat", "");
    for (pipeline, complaint) in [
        ("tool:rest", "the pass `rest` is not allowed"),
        ("tool:work{file=x}", "the option `file`"),
        ("tool:work{level='1},rest{'}", "are not allowed in the value"),
        ("tool:work{'level='}", "a stray quote"),
        ("other:work", "there is no toolchain `other`"),
        ("tensorflow:snapshot-op-locations", "is not allowed"),
    ] {
        sandbox.gantry(&["build", "m.mlir", "-p", pipeline]).run().exits_with(2).says(complaint);
    }
    assert!(!sandbox.path("environment").exists());
    sandbox.gantry(&["build", "m.mlir", "-p", "tool:work{level=2}"]).run().success();
    assert!(!sandbox.read("environment").contains("GANTRY"));

    sandbox.write("gantry.toml", "[build]\npipline = 'cse'");
    sandbox.gantry(&["build", "m.mlir"]).run().exits_with(2).says("gantry.toml:2: unknown field `pipline`");
}

#[test]
fn a_failed_job_says_why_and_caches_nothing() {
    for (fault, limits, complaint) in [
        ("kill -SEGV $$", "", "crashed"),
        ("head -c 100", "", "cut-off"),
        ("true", "", "cut-off"),
        ("sleep 600", "timeout = '3s'", "was stopped after"),
        ("x=$(head -c 40000000 /dev/zero | tr '\\0' x); sleep 600", "memory = '16M'", "MiB of memory"),
    ] {
        let sandbox = with_script(&format!("if [ -e WORK/mended ]; then cat; else echo ouch >&2; {fault}; fi"), limits);
        sandbox.gantry(&["build", "m.mlir"]).run().exits_with(3).says(complaint).says("ouch");
        if limits.is_empty() {
            sandbox.gantry(&["opt", "m.mlir", "-p", "tool:work"]).run().exits_with(3).says(complaint);
        }
        sandbox.write("mended", "");
        assert_eq!(sandbox.query(&["build", "m.mlir"])["shards"]["executed"], 1);
    }
}

#[test]
fn cancelling_a_session_ends_its_compilers() {
    let sandbox = with_script("sleep 600 & echo $! > WORK/pid; wait", "");
    let build = sandbox.gantry(&["build", "m.mlir"]).start();
    let pid: u32 = wait_for("the tool to start", || fs::read_to_string(sandbox.path("pid")).ok()?.trim().parse().ok());
    sandbox.gantry(&["sessions", "cancel", "last"]).run().success();
    build.finish().exits_with(130);
    wait_until("the tool to end", || fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty());
}
