//! `#[async_trait]` expands before this attribute, and rebinds the arguments inside the body.

use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Local, Pat, Stmt, parse_quote};

use crate::parameters::Parameters;

/// Lets the options use the arguments as the user wrote them. Returns the statements that take
/// arguments apart, which it removes from `body` since they must come before the key.
pub(crate) fn expose_arguments(body: &mut Block, parameters: &mut Parameters) -> Vec<Stmt> {
    AllowUnusedRebinding.visit_block_mut(body);
    let destructuring = body.stmts.extract_if(.., |statement| {
        destructured_argument(statement)
            .map(|(whole, pattern)| parameters.destructure(whole, pattern))
            .is_some()
    });
    destructuring.collect()
}

/// Reads `let pattern = { let __arg1 = __arg1; __arg1 };`.
fn destructured_argument(statement: &Stmt) -> Option<(&Ident, &Pat)> {
    if let Stmt::Local(local) = statement
        && let Expr::Block(value) = &*local.init.as_ref()?.expr
        && let [Stmt::Local(_), Stmt::Expr(Expr::Path(whole), None)] = value.block.stmts.as_slice()
        && let Some(whole) = whole.path.get_ident()
        && whole.to_string().starts_with("__arg")
    {
        return Some((whole, &local.pat));
    }
    None
}

/// After `let id = id;`, an argument that only the key uses would be reported as unused.
struct AllowUnusedRebinding;

impl VisitMut for AllowUnusedRebinding {
    fn visit_local_mut(&mut self, local: &mut Local) {
        if let Pat::Ident(name) = &local.pat
            && let Some(Expr::Path(value)) = local.init.as_ref().map(|init| &*init.expr)
            && value.path.is_ident(&name.ident)
        {
            local.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
        visit_mut::visit_local_mut(self, local);
    }
}
