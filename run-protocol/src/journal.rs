//! A process's totals on disk, always current, so that one that crashes or is killed can still be summed up.
//!
//! The file is the number of launches, which is mapped so that counting one costs no system call, then a JSON line
//! for each change to anything else. The process holds a lock on it for as long as it lives.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ptxsan_host_rt::{Process, Report, Reporter, Summary, Unchecked};
use serde::{Deserialize, Serialize};

use crate::Plan;
use crate::appender::Appender;

const PREFIX: &str = "process-";
/// How often a process that is waited for is looked at.
const INTERVAL: Duration = Duration::from_millis(20);
const QUIET_LOOKS: u64 = 25;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Without its unchecked kernels, of which there may be thousands.
    summary: Summary,
    /// The symbols and reasons of those that no earlier entry has.
    unchecked: Vec<(String, String)>,
    /// The pending findings and the warnings, if they have changed since the last entry.
    unwritten: Option<[Vec<Report>; 2]>,
    finished: bool,
    rank: Option<u32>,
}

/// The writing end.
pub struct Journal {
    file: Appender,
    launches: &'static AtomicU64,
    revision: u64,
    unwritten_revision: u64,
    listed: BTreeSet<String>,
    rank: Option<u32>,
}

/// What a process has left behind.
pub struct Account {
    /// Its id.
    pub process: u32,
    /// Its rank, if it has one.
    pub rank: Option<u32>,
    /// Its totals.
    pub summary: Summary,
    /// The findings that it did not get to write. Its summary counts them.
    pub pending: Vec<Report>,
    /// The warnings that it did not get to write.
    pub warnings: Vec<Report>,
    /// Whether it wrote its summary itself.
    pub finished: bool,
}

fn lock(file: &File, command: libc::c_int) -> io::Result<()> {
    // This kind of lock, unlike `flock`'s, is not passed on to a fork.
    // SAFETY: the descriptor is open.
    if unsafe { libc::lockf(file.as_raw_fd(), command, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// An `exec` keeps a process's id, and ids are reused. So an id may have several journals, numbered from 0.
fn path(plan: &Plan, process: u32, number: u32) -> PathBuf {
    plan.folder.join(format!("{PREFIX}{process}-{number}"))
}

impl Journal {
    /// Starts the calling process's.
    pub fn create(plan: &Plan, reporter: &Reporter) -> io::Result<Self> {
        let path = |number| path(plan, std::process::id(), number);
        let create =
            |path| File::options().read(true).append(true).create_new(true).open(&path).map(|file| (path, file));
        let is_new = |made: &io::Result<_>| !made.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::AlreadyExists);
        let (path, mut file) =
            (0..u32::MAX).map(path).map(create).find(is_new).ok_or(io::ErrorKind::AlreadyExists)??;
        lock(&file, libc::F_LOCK)?;
        file.write_all(&0u64.to_ne_bytes())?;
        // SAFETY: the file holds those eight bytes, and the mapping is never taken back.
        let launches = unsafe {
            match libc::mmap(std::ptr::null_mut(), 8, libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd(), 0) {
                libc::MAP_FAILED => return Err(io::Error::last_os_error()),
                mapped => AtomicU64::from_ptr(mapped.cast()),
            }
        };
        let file = Appender::new(&path, file, |file| lock(file, libc::F_LOCK))?;
        let mut journal = Self {
            file,
            launches,
            revision: 0,
            unwritten_revision: 0,
            listed: BTreeSet::new(),
            rank: Process::current().rank,
        };
        journal.write(reporter.summary(), None, false).map(|()| journal)
    }

    /// Records what has changed, which is cheap if nothing has.
    pub fn update(&mut self, reporter: &Reporter) {
        let (launches, revision) = reporter.progress();
        self.launches.store(launches, Ordering::Relaxed);
        if std::mem::replace(&mut self.revision, revision) == revision {
            return;
        }
        let unwritten = reporter.unwritten_since(&mut self.unwritten_revision);
        if let Err(error) = self.write(reporter.summary(), unwritten, false) {
            reporter.fail(format!("cannot keep this process's journal: {error}"));
        }
    }

    /// Has the reporter write its summary, and records that.
    pub fn finish(mut self, reporter: &Reporter, plan: &Plan) {
        let summary = reporter.finish(plan.stats);
        self.launches.store(summary.launches, Ordering::Relaxed);
        if let Err(error) = self.write(summary, Some(Default::default()), true) {
            reporter.say(format_args!("ptxsan: error: cannot finish this process's journal: {error}"));
        }
    }

    fn write(&mut self, mut summary: Summary, unwritten: Option<[Vec<Report>; 2]>, finished: bool) -> io::Result<()> {
        let all = summary.unchecked.drain(..).map(|entry| (entry.symbol().to_owned(), entry.reason));
        let unchecked = all.filter(|(symbol, _)| self.listed.insert(symbol.clone())).collect();
        self.file.write_all(
            (serde_json::to_string(&Entry { summary, unchecked, unwritten, finished, rank: self.rank })? + "\n")
                .as_bytes(),
        )
    }

    /// Whether another process, with this id, lives and keeps a journal.
    pub fn is_kept_by(plan: &Plan, process: u32) -> bool {
        let mut files = (0..u32::MAX).map_while(|number| File::open(path(plan, process, number)).ok());
        files.any(|file| lock(&file, libc::F_TEST).is_err())
    }

    /// Reads the journals of a run. For a process that still lives it calls `waiting`, and waits until it `gives_up`.
    pub fn read_all(
        plan: &Plan,
        mut waiting: impl FnMut(u32),
        gives_up: impl Fn() -> bool,
    ) -> io::Result<Vec<Account>> {
        let (mut accounts, mut read) = (Vec::new(), BTreeSet::new());
        // A process that is waited for may start others.
        loop {
            let names = fs::read_dir(&plan.folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let names = names.collect::<io::Result<BTreeSet<_>>>()?;
            let before = accounts.len();
            for name in names.into_iter().filter(|name| read.insert(name.clone())) {
                let Some(process) = name.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next()?.parse().ok())
                else {
                    continue;
                };
                let mut file = File::options().read(true).write(true).open(plan.folder.join(name))?;
                let is_alive = || lock(&file, libc::F_TEST).is_err() && !gives_up();
                for looks in (0u64..).take_while(|_| is_alive()) {
                    // One that has just been killed takes a moment to go.
                    if looks == QUIET_LOOKS {
                        waiting(process);
                    }
                    std::thread::sleep(INTERVAL);
                }
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                accounts.push(account(plan, process, &bytes));
            }
            if accounts.len() == before {
                return Ok(accounts);
            }
        }
    }
}

fn account(plan: &Plan, process: u32, bytes: &[u8]) -> Account {
    let (launches, lines) = bytes.split_first_chunk().unwrap_or((&[0; 8], &[]));
    let mut summary = Summary::default();
    summary.device = plan.device().into();
    let mut account =
        Account { process, rank: None, summary, pending: Vec::new(), warnings: Vec::new(), finished: false };
    let mut unchecked = Vec::new();
    // A kill may have cut the last line short.
    for entry in lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok()) {
        (account.summary, account.finished, account.rank) = (entry.summary, entry.finished, entry.rank);
        if let Some([pending, warnings]) = entry.unwritten {
            account.pending = pending.into_iter().map(Report::restored).collect();
            account.warnings = warnings.into_iter().map(|warning| warning.restored().into_warning()).collect();
        }
        unchecked.extend(entry.unchecked.into_iter().map(|(symbol, reason)| Unchecked::new(&symbol, reason)));
    }
    if !account.finished {
        let why = "the process ended without running its exit handlers, so its leaks were not looked for, and \
                   launches that it had not waited for may have had errors";
        account.summary.note_unchecked_call("exit", why);
    }
    account.summary.findings += account.pending.len() as u64;
    account.summary.stats.take_if(|_| !plan.stats);
    (account.summary.launches, account.summary.unchecked) = (u64::from_ne_bytes(*launches), unchecked);
    account
}
