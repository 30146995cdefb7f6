//! The plain reads of a page that a launch only reads, which is what most pages are.
//!
//! They can race with nothing that the page has, so they wait in a short form until something else comes to it.

use ptxsan_ptx::op::AccessKind;

use super::page::LINES;
use crate::clock::{Agent, Block};
use crate::job::SiteId;
use crate::log::{Access, Piece, Segment};
use crate::record::{ByteSet, Mode, Record, Run, byte_range};

/// With this many waiting, entries with tables take less memory.
const MOST_WAITING: usize = 16 * LINES;
const PLAIN_READ: Mode = Mode { kind: AccessKind::Read, scope: None };

#[derive(Clone, Copy)]
struct Read {
    block: u32,
    site: SiteId,
    run: Run,
    warp: u8,
    line: u8,
    start: u8,
    length: u8,
}

pub struct Reads {
    pub job: u32,
    pub threads_per_block: u32,
    waiting: Vec<Read>,
    /// For each line, the bytes that clusters have read which have ended.
    bytes: [ByteSet; LINES],
}

impl Reads {
    pub fn new(job: u32, threads_per_block: u32) -> Box<Self> {
        Box::new(Self { job, threads_per_block, waiting: Vec::new(), bytes: [0; LINES] })
    }

    #[inline(always)]
    pub fn has(&self, piece: &Piece) -> bool {
        piece.bytes() & !self.bytes[piece.line as usize % LINES] == 0
    }

    /// Takes a read of a cluster that has ended, unless the short form cannot hold it.
    #[inline(always)]
    pub fn add(&mut self, piece: &Piece, access: &Access, segment: &Segment) -> bool {
        let fits = access.mode == PLAIN_READ && piece.stamp == 0 && !access.agent.is_copy();
        if fits {
            let (&Piece { run, start, length, .. }, line) = (piece, piece.line as usize % LINES);
            let (block, warp) = (segment.block.index, segment.warp);
            self.bytes[line] |= piece.bytes();
            self.waiting.push(Read { block, site: access.site, run, warp, line: line as u8, start, length });
        }
        fits
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING
    }

    /// Takes out those that wait, each with its line.
    pub fn drain(&mut self) -> impl Iterator<Item = (usize, Record)> + use<> {
        let job = self.job;
        std::mem::take(&mut self.waiting).into_iter().map(
            move |Read { block, site, run, warp, line, start, length }| {
                let record = Record {
                    bytes: byte_range(start.into(), length.into()),
                    block: Block { job, index: block },
                    site,
                    time: u32::MAX,
                    stamp: 0,
                    agent: Agent::warp(warp.into()),
                    warp,
                    mode: PLAIN_READ,
                    has_value: false,
                    run,
                };
                (line.into(), record)
            },
        )
    }
}
