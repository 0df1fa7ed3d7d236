//! A layer's templates, which read each request together.

use axum::http::request::Parts;

use super::{
    Names,
    json::Fields,
    placeholder::{Source, Values},
    route,
    template::{Mistake, Template, TemplateError},
};
use crate::LockRejection;

#[derive(Clone, Debug)]
pub struct Templates {
    templates: Vec<Template>,
    fields: Fields,
    reads_path: bool,
}

impl Templates {
    pub(crate) fn parse(texts: &[&str]) -> Result<Self, TemplateError> {
        let error = |text: &str, mistake| TemplateError {
            template: text.into(),
            mistake,
        };
        if texts.is_empty() {
            return Err(error("[]", Mistake::NoTemplates));
        }
        let mut fields = Fields::default();
        let templates = texts
            .iter()
            .map(|text| Template::parse(text, &mut fields).map_err(|mistake| error(text, mistake)))
            .collect::<Result<Vec<_>, _>>()?;
        let reads_path = templates
            .iter()
            .flat_map(Template::placeholders)
            .any(|placeholder| matches!(placeholder.source, Source::Path(_)));
        Ok(Self {
            templates,
            fields,
            reads_path,
        })
    }

    pub(super) fn reads_body(&self) -> bool {
        !self.fields.is_empty()
    }

    pub(super) fn render(
        &self,
        request: &mut Parts,
        body: &[u8],
        optional: bool,
    ) -> Result<Names, LockRejection> {
        let path = if self.reads_path {
            route::parameters(request)?
        } else {
            None
        };
        let values = Values {
            request,
            path,
            json: self.fields.read(body)?,
        };
        self.templates
            .iter()
            .filter_map(|template| template.render(&values, optional).transpose())
            .collect()
    }
}
