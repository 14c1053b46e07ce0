//! Writes Kubernetes' protobuf as JSON, keeping only the fields of a schema.

use std::borrow::Cow;

use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};

use super::schema::{self, Schema, Type};

pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// Begins every reply. An envelope follows, whose field 2 is the object.
pub const MAGIC: &[u8; 4] = b"k8s\0";

/// The Status in an error reply, if that is protobuf.
pub fn status(reply: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&Message(schema::STATUS, reply.strip_prefix(MAGIC)?)).ok()
}

/// An encoded message, which serializes as its JSON would.
pub struct Message<'a>(pub Schema, pub &'a [u8]);

/// Every occurrence of one field.
struct Value<'a>(&'a Type, &'a [Field<'a>]);

#[derive(Clone, Copy, Default)]
struct Field<'a> {
    number: usize,
    varint: usize,
    bytes: &'a [u8],
}

impl Serialize for Message<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.entries(&mut map)?;
        map.end()
    }
}

impl Message<'_> {
    fn entries<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        for occurrences in fields(self.1)?.chunk_by(|a, b| a.number == b.number) {
            match self.0.iter().find(|(number, ..)| *number == occurrences[0].number) {
                Some((_, _, Type::Inline(schema))) => Message(schema, occurrences[0].bytes).entries(map)?,
                Some((_, name, kind)) => map.serialize_entry(name, &Value(kind, occurrences))?,
                None => {}
            }
        }
        Ok(())
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(kind, occurrences) = *self;
        let field = occurrences.last().copied().unwrap_or_default();
        match kind {
            Type::Bool => serializer.serialize_bool(field.varint != 0),
            Type::Int => serializer.serialize_i32(field.varint as i32),
            Type::Text => serializer.serialize_str(&field.text()),
            Type::Time => {
                let [seconds, _] = field.pair()?;
                serializer.collect_str(&jiff::Timestamp::from_second(seconds.varint as i64).unwrap_or_default())
            }
            Type::Map => {
                let pairs = occurrences.iter().map(Field::pair).collect::<Result<Vec<_>, _>>()?;
                serializer.collect_map(pairs.iter().map(|[key, value]| (key.text(), value.text())))
            }
            Type::List(item) => serializer.collect_seq(occurrences.chunks(1).map(|one| Value(item, one))),
            Type::Message(schema) | Type::Inline(schema) => Message(schema, field.bytes).serialize(serializer),
        }
    }
}

impl<'a> Field<'a> {
    /// Go's strings may hold any bytes, and one such object must not fail the list that it is in.
    fn text(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes)
    }

    /// The fields 1 and 2 of this message.
    fn pair<E: Error>(&self) -> Result<[Self; 2], E> {
        let fields = fields(self.bytes)?;
        Ok([1, 2].map(|number| fields.iter().find(|field| field.number == number).copied().unwrap_or_default()))
    }
}

/// In the order of their numbers.
fn fields<E: Error>(mut message: &[u8]) -> Result<Vec<Field<'_>>, E> {
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).map_err(E::custom);
    let mut fields = Vec::with_capacity(16);
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let (varint, length) = match key & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, varint(&mut message)?),
            5 => (0, 4),
            _ => return Err(E::custom("an unknown wire type")),
        };
        let bytes = message.split_off(..length).ok_or_else(|| E::custom("a field is cut short"))?;
        fields.push(Field { number: key >> 3, varint, bytes });
    }
    fields.sort_by_key(|field| field.number);
    Ok(fields)
}
