//! Streams the text that people hand over, of any size, in a fixed amount of memory.

use std::{
    io::{BufRead, BufReader, Read},
    ops::Range,
};

use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use memchr::{memchr, memrchr};

/// Of a longer line only the end is sure to be read. That is where a message lands that was
/// printed after hours of a progress bar.
pub const MAX_LINE_BYTES: usize = 64 << 10;

/// Small enough to stay in the CPU's cache while it is searched several times.
const BLOCK_BYTES: usize = 4 * MAX_LINE_BYTES;

/// Hands `each` the text, uncompressed if need be, as blocks of whole lines.
pub fn blocks(input: impl Read, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(uncompressed(input)?);
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    loop {
        let room = BLOCK_BYTES - block.len();
        if text.by_ref().take(room as u64).read_to_end(&mut block)? < room {
            return each(&block);
        }
        let whole = memrchr(b'\n', &block).map_or(0, |at| at + 1);
        each(&block[..whole])?;
        block.drain(..whole.max(BLOCK_BYTES - MAX_LINE_BYTES));
    }
}

/// The line that holds the byte `at`, without its newline.
pub fn line_at(block: &[u8], at: usize) -> Range<usize> {
    let start = memrchr(b'\n', &block[..at]).map_or(0, |newline| newline + 1);
    start..memchr(b'\n', &block[at..]).map_or(block.len(), |length| at + length)
}

fn uncompressed<'a>(input: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut input = BufReader::new(input);
    Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        [0xfd, b'7', b'z', ..] => Box::new(XzDecoder::new_multi_decoder(input)),
        // pzstd begins with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        // Read as text, bzip2 or zip would pass for a log with no kill in it.
        [b'B', b'Z', b'h', b'1'..=b'9', ..] | [b'P', b'K', 3, 4, ..] => {
            bail!("compressed, but not with gzip, xz or zstd: unpack it first")
        }
        [b'L', b'P', b'K', b'S', b'H', b'H', b'R', b'H', ..] => {
            bail!("a binary journal: print it with journalctl --file first")
        }
        _ => Box::new(input),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    fn read(input: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut all = Vec::new();
        blocks(input, |block| {
            all.push(block.to_vec());
            Ok(())
        })?;
        Ok(all)
    }

    #[test]
    fn no_line_is_split_between_blocks() {
        let text = "seventeen letters\n".repeat(BLOCK_BYTES / 4);
        let all = read(text.as_bytes()).unwrap();
        assert!(all.len() > 1 && all.iter().all(|block| block.ends_with(b"\n")));
        assert_eq!(all.concat(), text.as_bytes());
    }

    #[test]
    fn the_end_of_an_endless_line_is_kept() {
        let text = "42%\r".repeat(BLOCK_BYTES) + "the end\n";
        let kept = read(text.as_bytes()).unwrap().concat();
        assert!((MAX_LINE_BYTES..=BLOCK_BYTES).contains(&kept.len()));
        assert!(kept.ends_with(b"the end\n"));
    }

    #[test]
    fn gzip_and_what_powershell_saves_are_read_as_plain_text() {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(b"ok\n").unwrap();
        assert_eq!(read(&gzip.finish().unwrap().repeat(2)).unwrap().concat(), b"ok\nok\n");
        assert_eq!(read(b"\xff\xfeo\0k\0").unwrap().concat(), b"ok");
    }

    #[test]
    fn xz_and_zstd_are_read_to_their_last_stream_and_a_cut_one_is_an_error() {
        let (xz, zstd) = (liblzma::encode_all(&b"ok\n"[..], 1), zstd::encode_all(&b"ok\n"[..], 1));
        for stream in [xz.unwrap(), zstd.unwrap()] {
            assert_eq!(read(&stream.repeat(2)).unwrap().concat(), b"ok\nok\n");
            assert!(read(&stream[..stream.len() - 2]).is_err());
        }
    }

    #[test]
    fn another_compression_is_refused_rather_than_read_as_an_empty_log() {
        assert!(read(b"BZh9").unwrap_err().to_string().contains("unpack it first"));
    }
}
