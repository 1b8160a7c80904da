//! Checks an answer against the JSON Schema that the user has given with `--output-schema`.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::documents::fenced_blocks;
use crate::messages::text::clip;

const MAX_PROBLEM_CHARS: usize = 2_000;
/// The address by which the schema refers to itself.
const ADDRESS: &str = "urn:output-schema";

pub struct OutputSchema {
    schemas: Schemas,
    index: SchemaIndex,
}

impl OutputSchema {
    /// Compiles a schema. It can refer only to its own parts, so that it opens no file and no address.
    pub fn parse(text: &str) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        let mut compiler = Compiler::new();
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let mut schemas = Schemas::new();
        let explain = |error| {
            format!("it is no usable JSON Schema: {}", clip(&format!("{error:#}"), MAX_PROBLEM_CHARS))
        };
        compiler.add_resource(ADDRESS, schema).map_err(explain)?;
        let index = compiler.compile(ADDRESS, &mut schemas).map_err(explain)?;
        Ok(Self { schemas, index })
    }

    /// Returns the answer's JSON if it fits, or else what is wrong with it. The JSON may stand in the answer's only
    /// fenced block. It is kept as it was written, so that no number loses a digit.
    pub fn extract(&self, answer: &str) -> Result<String, String> {
        let fenced = match fenced_blocks(answer).as_slice() {
            [block] => answer.get(block.clone()).and_then(|block| Some(block.split_once('\n')?.1)),
            _ => None,
        };
        let json = fenced.map_or(answer, |block| block.trim_end().trim_end_matches(['`', '~'])).trim();
        let value: Value = serde_json::from_str(json).map_err(|error| format!("It is not JSON: {error}."))?;
        match self.schemas.validate(&value, self.index) {
            // A key that stands twice has been checked only once, and another parser may take the other value.
            Ok(()) if json.matches(':').count() != value.to_string().matches(':').count() => {
                Ok(escape_symbols(&value.to_string()))
            }
            Ok(()) => Ok(escape_symbols(json)),
            Err(error) => Err(clip(&error.to_string(), MAX_PROBLEM_CHARS).into_owned()),
        }
    }
}

/// Escapes the characters that a terminal might obey, and that would be changed on their way to standard output.
fn escape_symbols(json: &str) -> String {
    let mut escaped = String::new();
    for character in json.chars().filter(|character| *character != '\r') {
        if character < '\u{7f}' || character.is_alphanumeric() {
            escaped.push(character);
        } else {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    escaped
}
