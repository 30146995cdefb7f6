//! Instrumented modules on disk, keyed by content, so that a second start costs a read and a hash.
//!
//! A file is a line with the hash of the rest, a line with the table, and the PTX. It is renamed into place whole, so
//! processes need no lock; and one whose hash is wrong counts as absent, so damage costs only time.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ptxsan_instrument::SiteTable;
use twox_hash::XxHash3_128;

/// A hash of these parts, and of where each ends.
pub fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    let mut hasher = XxHash3_128::new();
    for part in parts {
        hasher.write(&part.len().to_le_bytes());
        hasher.write(part);
    }
    hasher.finish_128()
}

fn file(folder: &Path, key: u128) -> PathBuf {
    folder.join(format!("{key:032x}"))
}

/// The key counts too, so that one module's file cannot pass for another's.
fn checksum(key: u128, table: &str, ptx: &str) -> u128 {
    hash([&key.to_le_bytes(), table.as_bytes(), ptx.as_bytes()])
}

/// The checked PTX and the table that were written under `key`.
pub fn read(folder: &Path, key: u128) -> Option<(String, SiteTable)> {
    let mut text = fs::read_to_string(Some(file(folder, key)).filter(|path| path.is_file())?).ok()?;
    let (stored, rest) = text.split_once('\n')?;
    let (table, ptx) = rest.split_once('\n').filter(|(table, ptx)| stored.parse() == Ok(checksum(key, table, ptx)))?;
    let (table, start) = (serde_json::from_str(table).ok()?, text.len() - ptx.len());
    text.drain(..start);
    Some((text, table))
}

/// Replaces what is under `key`.
pub fn write(folder: &Path, key: u128, ptx: &str, table: &SiteTable) -> io::Result<()> {
    let (table, mut unfinished) = (serde_json::to_string(table)?, tempfile::NamedTempFile::new_in(folder)?);
    write!(unfinished, "{}\n{table}\n{ptx}", checksum(key, &table, ptx))?;
    Ok(unfinished.persist(file(folder, key)).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(lines: usize) -> (String, SiteTable) {
        ("ret;\n".repeat(lines), SiteTable::default())
    }

    #[test]
    fn a_damaged_file_is_absent_until_it_is_written_again() {
        let (folder, (ptx, table)) = (tempfile::tempdir().unwrap(), module(3));
        let (folder, path) = (folder.path(), file(folder.path(), 1));
        write(folder, 1, &ptx, &table).unwrap();
        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&flipped, &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(read(folder, 1), None);
            }
        }
        write(folder, 1, &ptx, &table).unwrap();
        fs::copy(&path, file(folder, 2)).unwrap();
        assert_eq!([read(folder, 1), read(folder, 2)], [Some((ptx, table)), None]);
    }

    #[test]
    fn a_reader_among_writers_always_gets_a_whole_module() {
        let (folder, modules) = (tempfile::tempdir().unwrap(), [1, 100, 10_000, 20_000].map(module));
        std::thread::scope(|scope| {
            for (ptx, table) in &modules {
                scope.spawn(|| {
                    for _ in 0..20 {
                        write(folder.path(), 1, ptx, table).unwrap();
                        assert!(modules.contains(&read(folder.path(), 1).unwrap()));
                    }
                });
            }
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
