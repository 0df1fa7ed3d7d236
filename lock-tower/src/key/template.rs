//! One key template: literal text and placeholders.

use std::mem;

use lock_core::MAX_NAME_LEN;

use super::{
    json::Fields,
    placeholder::{Placeholder, Values},
    value::BadValue,
};
use crate::LockRejection;

/// A key template that is not valid. The message names the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid lock key template `{template}`: {mistake}")]
pub struct TemplateError {
    pub(super) template: String,
    pub(super) mistake: Mistake,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Mistake {
    #[error("give at least one template")]
    NoTemplates,
    #[error(
        "start it with literal text such as `lock:order:`, so that a request can't choose the whole key"
    )]
    NoPrefix,
    #[error("its literal text is longer than a key may be ({MAX_NAME_LEN} bytes): shorten it")]
    TooLong,
    #[error(
        "a `{{` is never closed: end the placeholder with `}}`, or write `{{{{` for a literal brace"
    )]
    Unclosed,
    #[error("a `}}` closes nothing: write `}}}}` for a literal brace")]
    Unopened,
    #[error(
        "say where `{0}` comes from and what it is, as in `{{path.id:int}}`; the sources are `path`, `query`, `header` and `json`"
    )]
    NoSource(String),
    #[error("`{0}` is not a source: use `path`, `query`, `header` or `json`")]
    UnknownSource(String),
    #[error("`{{{0}}}` names no value: put a name after the dot, as in `{{path.id:int}}`")]
    NoName(String),
    #[error(
        "give `{0}` a type, as in `{{{0}:int}}`, so that `42` and `042` are one key; the types are `int`, `uuid`, `str` and `raw`"
    )]
    NoType(String),
    #[error("`{0}` is not a type: use `int`, `uuid`, `str` or `raw`")]
    UnknownType(String),
    #[error("`{0}` is not a header name: use letters, digits and hyphens")]
    HeaderName(String),
    #[error(
        "the JSON path `{0}` is malformed: join member names and array positions with single dots, as in `items.0.id`"
    )]
    JsonPath(String),
    #[error(
        "the JSON path `{0}` overlaps another: a member can't be both a value and the parent of one, so remove one of them"
    )]
    JsonOverlap(String),
    #[error(
        "different requests could share a key, since nothing shows where the {0} ends: put `:` after it"
    )]
    Ambiguous(String),
}

/// Room for one UUID or integer, so that a usual key is allocated once.
const USUAL_VALUE_LEN: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Template {
    prefix: String,
    /// Each placeholder, with the literal text that follows it.
    pieces: Vec<(Placeholder, String)>,
}

impl Template {
    /// Parses `text`, and adds its JSON paths to `fields`.
    pub fn parse(mut text: &str, fields: &mut Fields) -> Result<Self, Mistake> {
        let prefix = take_literal(&mut text)?;
        let mut pieces = Vec::new();
        while let Some(opened) = text.strip_prefix('{') {
            let (inside, rest) = opened
                .split_once('}')
                .filter(|(inside, _)| !inside.contains('{'))
                .ok_or(Mistake::Unclosed)?;
            text = rest;
            pieces.push((
                Placeholder::parse(inside, fields)?,
                take_literal(&mut text)?,
            ));
        }
        let template = Self { prefix, pieces };
        template.check()?;
        Ok(template)
    }

    fn check(&self) -> Result<(), Mistake> {
        if self.prefix.trim().is_empty() {
            return Err(Mistake::NoPrefix);
        }
        if self.len_with_values_of(1) > MAX_NAME_LEN {
            return Err(Mistake::TooLong);
        }
        // A key must read back as one list of values: from the left, and the last also from the right.
        let mut rest = self.pieces.as_slice();
        while let [(placeholder, gap), later @ ..] = rest {
            let clear = match later {
                [] => true,
                [(last, _)] if last.value_type.starts_after(gap) => true,
                _ => placeholder.value_type.ends_before(gap),
            };
            if !clear {
                return Err(Mistake::Ambiguous(placeholder.source.to_string()));
            }
            rest = later;
        }
        Ok(())
    }

    fn len_with_values_of(&self, value_len: usize) -> usize {
        self.prefix.len()
            + self
                .pieces
                .iter()
                .map(|(_, literal)| value_len + literal.len())
                .sum::<usize>()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().map(|(placeholder, _)| placeholder)
    }

    /// The request's key, or `None` if it is `optional` and a value is absent. The values that are
    /// present are checked either way.
    pub fn render(
        &self,
        values: &Values<'_>,
        optional: bool,
    ) -> Result<Option<String>, LockRejection> {
        let mut key = String::with_capacity(self.len_with_values_of(USUAL_VALUE_LEN));
        key.push_str(&self.prefix);
        let mut absent = None;
        for (placeholder, literal) in &self.pieces {
            if !placeholder.write(values, &mut key)? {
                absent.get_or_insert(placeholder);
            }
            key.push_str(literal);
        }
        match absent {
            None => Ok(Some(key)),
            Some(_) if optional => Ok(None),
            Some(placeholder) => Err(placeholder.reject(BadValue::Missing)),
        }
    }
}

/// Takes the text up to the next placeholder, with doubled braces made single.
fn take_literal(text: &mut &str) -> Result<String, Mistake> {
    let mut literal = String::new();
    while let Some(at) = text.find(['{', '}']) {
        let (plain, rest) = text.split_at(at);
        literal.push_str(plain);
        match rest.as_bytes() {
            [b'{', b'{', ..] | [b'}', b'}', ..] => literal.push_str(&rest[..1]),
            [b'}', ..] => return Err(Mistake::Unopened),
            _ => {
                *text = rest;
                return Ok(literal);
            }
        }
        *text = &rest[2..];
    }
    Ok(literal + mem::take(text))
}
