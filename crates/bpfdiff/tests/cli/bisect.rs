//! `run --bisect` under `git bisect run`.

use crate::support::{assert_contains, format_miscompiling_plugin, write_plugin};
use std::{fs, process::Command};
use tempfile::tempdir;

#[test]
fn bisection_skips_inconclusive_commits_and_finds_the_first_bad_one() {
    let directory = tempdir().unwrap();
    let run_git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        let output = command
            .current_dir(&directory)
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let [good, bad, rejecting] =
        [&[][..], &[("d7", "d4")], &[("d7", "ff")]].map(format_miscompiling_plugin);
    run_git(&["init"]);
    let bodies = [&good, &good, &good, "exit 1", &rejecting, &good, &bad, &bad, &bad];
    for (index, body) in bodies.into_iter().enumerate() {
        write_plugin(directory.path(), "plugin", &format!("# {index}\n{body}"));
        run_git(&["add", "plugin"]);
        run_git(&["commit", "-m", &format!("commit-{index}")]);
    }
    fs::write(directory.path().join("a.data"), "-- asm\nmov r0, 1\nbswap16 r0\nexit").unwrap();
    run_git(&["bisect", "start", "HEAD", "HEAD~8"]);
    run_git(&[
        "bisect",
        "run",
        env!("CARGO_BIN_EXE_bpfdiff"),
        "run",
        "--bisect",
        "a.data",
        "--plugin",
        "mine=./plugin",
    ]);
    assert_contains(&run_git(&["bisect", "log"]), "# skip: ");
    assert_eq!(run_git(&["log", "-1", "--format=%s", "bisect/bad"]).trim(), "commit-6");
}
