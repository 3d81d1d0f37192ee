//! `hashloom hash`.

mod read_ahead;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashloom_kernels::{Chain, ChainError, Hasher};

use self::read_ahead::ReadAhead;
use super::Context;
use crate::device::batch::MAX_BATCH_MESSAGE_BYTES;
use crate::failure::Failure;
use crate::input;
use crate::standalone::BatchHash;
use crate::work::parse_chain;

/// Messages gathered before they are hashed, and the most bytes in them.
const BATCH_MESSAGES: usize = 1 << 18;
const BATCH_INPUT_BYTES: usize = 64 << 20;
/// The host hashes fewer than this in the time that a GPU's driver takes to start.
const WORTH_A_GPU: usize = 1 << 16;
/// Digits decoded at a time from a line too long for a batch.
const HEX_PIECE: usize = 2 * MAX_BATCH_MESSAGE_BYTES + 16;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Stages joined by +, or an algorithm's name [default: the chain of -a]
    #[arg(long)]
    chain: Option<String>,
    /// Read one message in hex from each line, and print one digest on each line
    #[arg(long)]
    hex: bool,
    /// Files to read; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
}

pub(super) fn run(arguments: &Arguments, context: &Context) -> Result<(), Failure> {
    let chain = match (&arguments.chain, &context.algorithm) {
        (Some(text), _) => match context.catalog.named(text) {
            Some(algorithm) => algorithm.chain().clone(),
            None => {
                parse_chain(text).map_err(|error| Failure::Usage(format!("--chain: {error}")))?
            }
        },
        (None, Some(algorithm)) => algorithm.chain().clone(),
        (None, None) => {
            return Err(Failure::Usage("say what to hash with, as in --chain sha256".into()));
        }
    };
    let mut output = Output::new(context, &chain);
    if !context.devices.selectors.is_empty() {
        output.open_devices()?;
    }
    // As with sha256sum, one bad file does not stop the others.
    let mut problems = Vec::new();
    for path in &arguments.files {
        let hash = if arguments.hex { hash_lines } else { hash_file };
        match hash(path, &mut output) {
            Err(Failure::Usage(problem)) => problems.push(format!("{}: {problem}", path.display())),
            other => other?,
        }
        // Digests of lines have no names, so a gap would misplace all that follow.
        if arguments.hex && !problems.is_empty() {
            break;
        }
    }
    output.flush()?;
    if problems.is_empty() { Ok(()) } else { Err(Failure::Usage(problems.join("\n"))) }
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>, Failure> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).map_err(Failure::usage)?))
}

fn hash_file(path: &Path, output: &mut Output) -> Result<(), Failure> {
    let (mut file, mut start) = (BufReader::with_capacity(1 << 16, open(path)?), Vec::new());
    let mut first_bytes = file.by_ref().take(MAX_BATCH_MESSAGE_BYTES as u64 + 1);
    first_bytes.read_to_end(&mut start).map_err(Failure::usage)?;
    if start.len() <= MAX_BATCH_MESSAGE_BYTES {
        return output.queue(&start, Some(path));
    }
    if let Err(ChainError::InputLength { stage, wanted, .. }) =
        output.chain.check_input(start.len() as u64)
    {
        return Err(Failure::usage(format!(
            "{stage} takes exactly {wanted} bytes, and this is longer"
        )));
    }
    let mut hasher = Hasher::new(output.chain);
    io::copy(&mut start.chain(file), &mut hasher).map_err(Failure::usage)?;
    output.print_streamed(hasher, Some(path))
}

/// Lines gather into a batch for as long as more are at hand. Before any wait for input, those so
/// far are answered, so that a caller can send one line and read its digest.
fn hash_lines(path: &Path, output: &mut Output) -> Result<(), Failure> {
    let mut file = ReadAhead::new(open(path)?);
    if file.peek(|| output.flush())?.starts_with("\u{feff}".as_bytes()) {
        file.consume(3);
    }
    for number in 1u64.. {
        if file.peek(|| output.flush())?.is_empty() {
            break;
        }
        hash_line(&mut file, output).map_err(|failure| match failure {
            Failure::Usage(problem) => Failure::Usage(format!("line {number}: {problem}")),
            other => other,
        })?;
    }
    Ok(())
}

/// Reads a piece at a time, so that a line of any length takes little memory.
fn hash_line(file: &mut ReadAhead, output: &mut Output) -> Result<(), Failure> {
    let (mut text, mut reader, mut streamed) = (Vec::new(), input::hex::Reader::default(), None);
    let not_hex = |error| Failure::usage(format!("not hex: {error}"));
    loop {
        let read = read_piece(file, &mut text, output)?;
        let ended = read < HEX_PIECE || text.ends_with(b"\n");
        // A lone CR could be an old line end, so it is let through only where a line ends.
        let (content, space) = text.split_at(text.trim_ascii_end().len());
        if content.contains(&b'\r') {
            return Err(Failure::usage("not hex: a line ends in a lone carriage return"));
        }
        reader.push(content).map_err(not_hex)?;
        let ends_in_return = space.contains(&b'\r');
        text.clear();
        text.extend(ends_in_return.then_some(b'\r'));
        let bytes = if ended { reader.finish().map_err(not_hex)? } else { reader.take() };
        if ended && streamed.is_none() {
            return output.queue(&bytes, None);
        }
        let hasher = streamed.get_or_insert_with(|| Hasher::new(output.chain));
        hasher.write_all(&bytes).map_err(Failure::usage)?;
        if let Some(hasher) = streamed.take_if(|_| ended) {
            return output.print_streamed(hasher, None);
        }
    }
}

/// Appends the rest of a line to `text`, or [`HEX_PIECE`] bytes of it, and returns their number.
fn read_piece(
    file: &mut ReadAhead,
    text: &mut Vec<u8>,
    output: &mut Output,
) -> Result<usize, Failure> {
    let mut total = 0;
    while total < HEX_PIECE && !text.ends_with(b"\n") {
        let mut at_hand = file.peek(|| output.flush())?.take((HEX_PIECE - total) as u64);
        match at_hand.read_until(b'\n', text).map_err(Failure::usage)? {
            0 => break,
            read => {
                file.consume(read);
                total += read;
            }
        }
    }
    Ok(total)
}

/// Gathers short messages into batches, and prints every digest in the order of its input.
struct Output<'a> {
    context: &'a Context,
    chain: &'a Chain,
    /// On the CPU, until the devices are opened.
    batch: BatchHash,
    has_opened_devices: bool,
    /// The messages, end to end.
    bytes: Vec<u8>,
    /// Where each of them lies, and the name of its file.
    messages: Vec<(Range<usize>, Option<PathBuf>)>,
}

impl<'a> Output<'a> {
    fn new(context: &'a Context, chain: &'a Chain) -> Self {
        let batch = BatchHash::on_cpu(chain, context.devices.threads);
        let (bytes, messages) = (Vec::new(), Vec::new());
        Self { context, chain, batch, has_opened_devices: false, bytes, messages }
    }

    fn open_devices(&mut self) -> Result<(), Failure> {
        self.batch =
            BatchHash::new(self.chain, self.context.open_devices()?.iter().map(Arc::as_ref))?;
        self.has_opened_devices = true;
        Ok(())
    }

    fn queue(&mut self, message: &[u8], name: Option<&Path>) -> Result<(), Failure> {
        self.chain.check_input(message.len() as u64).map_err(Failure::usage)?;
        let start = self.bytes.len();
        self.bytes.extend_from_slice(message);
        self.messages.push((start..self.bytes.len(), name.map(Path::to_owned)));
        if self.messages.len() >= BATCH_MESSAGES || self.bytes.len() >= BATCH_INPUT_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn print_streamed(&mut self, hasher: Hasher, name: Option<&Path>) -> Result<(), Failure> {
        self.flush()?;
        write_line(&mut io::stdout(), &hasher.finish().map_err(Failure::usage)?, name)
            .map_err(Failure::Output)
    }

    fn flush(&mut self) -> Result<(), Failure> {
        if !self.has_opened_devices
            && (self.messages.len() >= WORTH_A_GPU || self.bytes.len() >= BATCH_INPUT_BYTES)
        {
            self.open_devices()?;
        }
        let messages: Vec<&[u8]> =
            self.messages.iter().map(|(place, _)| &self.bytes[place.clone()]).collect();
        let digests = self.batch.digests(&messages)?;
        let digests = digests.chunks(self.chain.digest_bytes());
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        for (digest, (_, name)) in digests.zip(self.messages.drain(..)) {
            write_line(&mut out, digest, name.as_deref()).map_err(Failure::Output)?;
        }
        self.bytes.clear();
        out.flush().map_err(Failure::Output)
    }
}

/// As `sha256sum` does, a name with a backslash or line end is escaped, and its line marked.
fn write_line(out: &mut impl Write, digest: &[u8], name: Option<&Path>) -> io::Result<()> {
    let Some(name) = name.map(|name| name.as_os_str().as_encoded_bytes()) else {
        // There may be millions of these, and formatting one would take longer than hashing it.
        let mut line = vec![b'\n'; 2 * digest.len() + 1];
        hex::encode_to_slice(digest, &mut line[..2 * digest.len()]).map_err(io::Error::other)?;
        return out.write_all(&line);
    };
    let escape = |byte: &u8| {
        if b"\\\n\r".contains(byte) { byte.escape_ascii().collect() } else { vec![*byte] }
    };
    let escaped: Vec<u8> = name.iter().flat_map(escape).collect();
    write!(out, "{}{}  ", if escaped == name { "" } else { "\\" }, hex::encode(digest))?;
    out.write_all(&escaped)?;
    writeln!(out)
}
