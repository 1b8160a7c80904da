//! The process that parses one document. The document is its standard input, and its one argument is the task: the
//! word `text`, or the number of a PDF's page to render. It says on standard error why it has failed.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

use super::archive::Archive;
use super::writer::TextWriter;
use super::{
    COMPOUND_SIGNATURE, Unreadable, ZIP_SIGNATURE, is_pdf, notebook, open_document, pdf, sheets, slides, word,
};
use crate::sandbox::{limit_own_memory, limit_own_processor_time};

/// The `argv[0]` that turns our executable into this process.
pub(super) const NAME: &str = "hakase-document-reader";
pub(super) const TEXT_TASK: &str = "text";
pub(super) const MAX_SECONDS: u64 = 90;
pub(super) const MAX_MEMORY_BYTES: u64 = 1 << 30;
const STACK_BYTES: usize = 64 << 20;

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

pub fn main() -> ExitCode {
    limit_own_memory(MAX_MEMORY_BYTES);
    limit_own_processor_time(MAX_SECONDS);
    // A panic costs one page of a PDF, or is reported as damage. Its own message would help nobody.
    std::panic::set_hook(Box::new(|_| {}));
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(do_task);
    let failure = match thread.map(|thread| thread.join()) {
        Ok(Ok(Ok(()))) => return ExitCode::SUCCESS,
        Ok(Ok(Err(failure))) => failure,
        Ok(Err(_)) => Unreadable::damaged("its parser gave up"),
        Err(error) => error.into(),
    };
    let _ = write!(io::stderr(), "{failure}");
    ExitCode::FAILURE
}

fn do_task() -> Result<(), Unreadable> {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    match std::env::args().nth(1).and_then(|task| task.parse().ok()) {
        Some(page) => {
            let bytes = read_all(file)?;
            if !is_pdf(&bytes) {
                let remedy = "read_file gives its text, and `soffice --headless --convert-to pdf FILE` makes a PDF of it";
                return Err(Unreadable(format!("is no image and no PDF; {remedy}")));
            }
            output.write_all(&pdf::render(bytes, page)?)?;
        }
        None => write_text(file, &mut output)?,
    }
    Ok(output.flush()?)
}

/// Writes a document's text. Its format is told by its contents, since names are often wrong.
pub fn write_text(mut file: File, output: &mut dyn Write) -> Result<(), Unreadable> {
    let out = &mut TextWriter::new(output);
    let mut start = Vec::new();
    (&file).take(1024).read_to_end(&mut start)?;
    file.rewind()?;
    if start.is_empty() {
        Err(Unreadable("is empty".to_owned()))
    } else if start.starts_with(ZIP_SIGNATURE) {
        write_archive(Archive::open(file)?, out)
    } else if start.starts_with(COMPOUND_SIGNATURE) {
        write_compound_file(file, out)
    } else if is_pdf(&start) {
        pdf::write(read_all(file)?, out)
    } else {
        notebook::write(&read_all(file)?, out)
    }
}

fn write_archive(mut archive: Archive, out: &mut TextWriter) -> Result<(), Unreadable> {
    // LibreOffice encrypts a whole document into this one part.
    if archive.has("encrypted-package") {
        return Err(Unreadable::encrypted());
    } else if archive.has("content.xml") {
        return open_document::write(&mut archive, out);
    }
    let main_part = archive.relationships("")?.into_iter().find(|link| link.kind == "officeDocument");
    let usual = ["word/document.xml", "ppt/presentation.xml", "xl/workbook.xml"]
        .into_iter()
        .find(|part| archive.has(part));
    let part = main_part.map(|link| link.target).or(usual.map(str::to_owned)).unwrap_or_default();
    match part.split('/').next() {
        Some("word") => word::write(&mut archive, &part, out),
        Some("ppt") => slides::write(&mut archive, &part, out),
        Some("xl") => sheets::xlsx::write(archive, out),
        _ => Err(Unreadable("is a zip archive, and no document; unpack it with a command".to_owned())),
    }
}

fn write_compound_file(file: File, out: &mut TextWriter) -> Result<(), Unreadable> {
    let compound = cfb::CompoundFile::open(&file).map_err(Unreadable::damaged)?;
    let old_format = |program: &str, extension: &str| {
        Unreadable(format!(
            "is in the format of {program} 97 to 2003, which is not read; save it as .{extension}, as \
             `soffice --headless --convert-to {extension} FILE` does"
        ))
    };
    if compound.exists("EncryptedPackage") {
        Err(Unreadable::encrypted())
    } else if compound.exists("WordDocument") {
        Err(old_format("Word", "docx"))
    } else if compound.exists("PowerPoint Document") {
        Err(old_format("PowerPoint", "pptx"))
    } else {
        sheets::xls::write(&file, out)
    }
}

fn read_all(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}
