//! The log of the processes that run in the background.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use jiff::Timestamp;
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const ROTATE_AT_BYTES: u64 = 4 << 20;

/// Sends `log` records and panics to the file at `path`, and to standard error.
pub fn install(path: PathBuf) {
    let log = RotatedLog { path: Mutex::new(path), limit: ROTATE_AT_BYTES };
    if log::set_logger(Box::leak(Box::new(log))).is_ok() {
        log::set_max_level(LevelFilter::Info);
        std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    }
}

/// Keeps the current file, and the one before it as `NAME.1`.
struct RotatedLog {
    path: Mutex<PathBuf>,
    limit: u64,
}

impl RotatedLog {
    /// Opens the file anew each time, because other processes write to it and rotate it too.
    fn append(&self, line: &str) -> io::Result<()> {
        let path = self.path.lock();
        if fs::metadata(&*path).is_ok_and(|file| file.len() >= self.limit) {
            fs::rename(&*path, path.with_added_extension("1"))?;
        }
        File::options().append(true).create(true).mode(0o600).open(&*path)?.write_all(line.as_bytes())
    }
}

impl Log for RotatedLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn || metadata.target().starts_with("gantry")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let line = format!("{:.3} {} {} {}\n", Timestamp::now(), std::process::id(), record.level(), record.args());
            // A log that cannot be written must not stop a build.
            let _ = self.append(&line);
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_two_files() {
        let directory = tempfile::tempdir().unwrap();
        let log = RotatedLog { path: Mutex::new(directory.path().join("daemon.log")), limit: 4 };
        for line in ["a\n", "b\n", "c\n", "d\n", "e\n"] {
            log.append(line).unwrap();
        }
        let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
        assert_eq!((read("daemon.log.1"), read("daemon.log")), ("c\nd\n".into(), "e\n".into()));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }
}
