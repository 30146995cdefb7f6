//! The XML that compute-sanitizer's `--xml` writes and its `--suppressions` reads. Elements not listed here are ignored.

use quick_xml::de::Deserializer;
use quick_xml::se::Serializer;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use crate::error::{Error, Result};
use crate::finding::Escaped;

/// Declares elements whose children are all optional.
macro_rules! elements {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(super) struct $name {
            $($(#[$field_doc])* #[serde(skip_serializing_if = "is_absent")] pub $field: $type,)*
        }
    )*};
}

elements! {
    /// The thread.
    Who {
        thread_idx: Option<Index>,
        block_idx: Option<Index>,
    }
    /// A thread's or a block's coordinates.
    Index {
        x: Option<u32>,
        y: Option<u32>,
        z: Option<u32>,
    }
    /// The error.
    What {
        text: Option<String>,
        space: Option<String>,
        /// Of a kernel's access, or of a leak.
        size: Option<u64>,
        /// Of a copy.
        access_size: Option<u64>,
        direction: Option<String>,
        address: Option<String>,
        api: Option<Pattern>,
        error: Option<String>,
        result: Option<i32>,
        /// The write of a race.
        source: Option<RaceSide>,
        /// The accesses that it races with.
        destination: Vec<RaceSide>,
    }
    /// One access of a race.
    RaceSide {
        direction: Option<String>,
        r#where: Option<Place>,
    }
    /// A stack, innermost frame first.
    Backtrace {
        save_location: Option<String>,
        frame: Vec<Place>,
    }
    /// A frame.
    Place {
        func: Option<Pattern>,
        path: Option<Pattern>,
        line: Option<u32>,
        module: Option<Pattern>,
    }
}

fn is_absent(children: impl IntoIterator) -> bool {
    children.into_iter().next().is_none()
}

/// One error.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename = "record", rename_all = "camelCase")]
pub(crate) struct Record {
    pub(super) kind: String,
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) level: Option<String>,
    /// The kind of finding, in a record that ptxsan wrote.
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) ptxsan_kind: Option<crate::finding::Kind>,
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) who: Option<Who>,
    #[serde(default)]
    pub(super) what: What,
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) r#where: Option<Place>,
    /// The callers of that place.
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) device_stack: Option<Backtrace>,
    #[serde(skip_serializing_if = "is_absent")]
    pub(super) host_stack: Option<Backtrace>,
}

#[derive(Deserialize)]
enum Document {
    ComputeSanitizerOutput {
        #[serde(default)]
        record: Vec<Record>,
    },
}

impl Record {
    /// The records of a file. An error names the line.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut reader = Deserializer::from_str(text);
        let Document::ComputeSanitizerOutput { record } = Document::deserialize(&mut reader).map_err(|error| {
            let reader = reader.get_ref().get_ref();
            let at = Some(reader.error_position()).filter(|&at| at > 0).unwrap_or(reader.buffer_position());
            let line = 1 + text.bytes().take(at as usize).filter(|&byte| byte == b'\n').count();
            Error::Invalid(format!("line {line}: {}", Escaped(&error.to_string())))
        })?;
        Ok(record)
    }

    /// As a child of the root, with the end of its last line.
    pub fn to_xml(&self) -> String {
        let mut xml = String::new();
        let mut writer = Serializer::new(&mut xml);
        writer.indent(' ', 2);
        self.serialize(writer).expect("every name is one of XML's");
        xml.lines().flat_map(|line| ["  ", line, "\n"]).collect()
    }
}

/// The file that holds these records, which are as an [`Output`](crate::report::Output) wrote them.
pub fn xml_document(records: &str) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<ComputeSanitizerOutput>\n{records}</ComputeSanitizerOutput>\n"
    )
}
