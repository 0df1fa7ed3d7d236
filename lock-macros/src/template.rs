//! Key templates: what `format!` takes, plus field paths such as `{req.user.id}`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Error, Ident, Index, LitStr, Member, Result};

use crate::parameters::Parameters;

/// A template, rewritten so that `format!` does the formatting.
pub(crate) struct Template {
    pub(crate) source: LitStr,
    /// The source with each placeholder's name removed and its format spec kept.
    format: String,
    arguments: Vec<TokenStream>,
}

impl Template {
    pub(crate) fn parse(source: LitStr, parameters: &Parameters) -> Result<Self> {
        let (format, arguments) = rewrite(&source.value(), source.span(), parameters)
            .map_err(|reason| Error::new(source.span(), reason))?;
        Ok(Self {
            source,
            format,
            arguments,
        })
    }
}

impl ToTokens for Template {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let format = LitStr::new(&self.format, self.source.span());
        let arguments = &self.arguments;
        tokens.extend(quote!(::std::format!(#format #(, #arguments)*)));
    }
}

type Checked<T> = std::result::Result<T, String>;

fn rewrite(text: &str, span: Span, parameters: &Parameters) -> Checked<(String, Vec<TokenStream>)> {
    if text.trim().is_empty() {
        return Err(
            "the key is empty: name the lock, or leave `key` out to use the function's path".into(),
        );
    }
    let mut format = String::new();
    let mut arguments = Vec::new();
    let mut rest = text;
    while let Some(brace) = rest.find(['{', '}']) {
        let (literal, from_brace) = rest.split_at(brace);
        refuse_spring_syntax(literal, parameters)?;
        format += literal;
        if from_brace.starts_with("{{") || from_brace.starts_with("}}") {
            format += &from_brace[..2];
            rest = &from_brace[2..];
            continue;
        }
        let (placeholder, after) = from_brace
            .strip_prefix('{')
            .ok_or("unmatched `}` in the key: write `}}` for a literal brace")?
            .split_once('}')
            .ok_or("unclosed `{` in the key: add `}`, or write `{{` for a literal brace")?;
        let (path, spec) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        arguments.push(resolve(path.trim(), span, parameters)?);
        format += &format!("{{:{spec}}}");
        rest = after;
    }
    refuse_spring_syntax(rest, parameters)?;
    Ok((format + rest, arguments))
}

/// lock4j's `#id` would otherwise be literal text, and so one lock for every id.
fn refuse_spring_syntax(text: &str, parameters: &Parameters) -> Checked<()> {
    let mut names = text.split('#').skip(1).filter_map(|after| {
        after
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    match names.find(|name| parameters.find(name).is_some()) {
        Some(name) => Err(format!(
            "`#{name}` is not a placeholder: write `{{{name}}}` for the parameter's value"
        )),
        None => Ok(()),
    }
}

/// Turns `req.user.id` into the expression that reads it.
fn resolve(path: &str, span: Span, parameters: &Parameters) -> Checked<TokenStream> {
    let members: Option<Vec<_>> = path.split('.').map(|part| member(part, span)).collect();
    let Some([Member::Named(root), fields @ ..]) = members.as_deref() else {
        return Err(format!(
            "`{{{path}}}` does not name a value: write a parameter or its field, as in \
             `{{order.id}}`, or compute the key with `key = format!(..)`"
        ));
    };
    let name = root.unraw().to_string();
    let mut root = root.clone();
    if let Some(parameter) = parameters.find(&name) {
        // Errors point at the template, and the name resolves where it was declared.
        root = parameter.clone();
        root.set_span(span.resolved_at(parameter.span()));
    } else if !is_constant(&name) {
        return Err(format!(
            "unknown placeholder `{name}`: {}",
            parameters.describe()
        ));
    }
    Ok(quote!(#root #(.#fields)*))
}

fn member(text: &str, span: Span) -> Option<Member> {
    if let Ok(index) = text.parse() {
        return Some(Member::Unnamed(Index { index, span }));
    }
    let name = Ident::parse_any.parse_str(text).ok()?.unraw().to_string();
    Some(Member::Named(match name.as_str() {
        // These have no raw form.
        "_" | "crate" | "self" | "Self" | "super" => Ident::new(&name, span),
        _ => Ident::new_raw(&name, span),
    }))
}

fn is_constant(name: &str) -> bool {
    name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
}
