//! Writes the new body: a lock request, and one call that runs the old body under it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;

use crate::function::{Function, Shape};
use crate::key::Keys;
use crate::options::Options;
use crate::output;

/// The variable that holds the request, and so the mark of an expanded function.
pub(crate) const REQUEST: &str = "__distributed_lock_request";

/// A span that puts errors on `tokens`, while lints see generated code and locals stay private.
pub(crate) fn generated_at(tokens: &impl Spanned) -> Span {
    tokens.span().resolved_at(Span::mixed_site())
}

pub(crate) fn expand(function: Function, options: &Options) -> TokenStream {
    let variable = Ident::new(REQUEST, Span::mixed_site());
    let destructuring = &function.destructuring;
    let request = request(options);
    let outcome = run(&function, options, &variable);
    let result = report(&function, options, &outcome);
    let statements = quote! {
        #(#destructuring)*
        let #variable = #request;
        #result
    };
    function.with_body(statements)
}

/// An expression of type `__private::Request`.
fn request(options: &Options) -> TokenStream {
    let request = match &options.client {
        Some(client) => {
            let borrowed = quote_spanned!(generated_at(client)=> &(#client));
            let request = lock_request(&borrowed, options);
            quote!(::lock_core::__private::Request::Lock(#request))
        }
        None => {
            let client = Ident::new("client", Span::mixed_site());
            let request = lock_request(&quote!(&#client), options);
            quote_spanned! {Span::mixed_site()=>
                match ::lock_core::LockClient::ambient() {
                    ::core::result::Result::Ok(#client) => ::lock_core::__private::Request::Lock(#request),
                    ::core::result::Result::Err(error) => ::lock_core::__private::Request::Fail(error),
                }
            }
        }
    };
    match &options.when {
        Some(when) => quote_spanned! {Span::mixed_site()=> {
            let wanted: bool = #when;
            if wanted { #request } else { ::lock_core::__private::Request::Skip }
        }},
        None => request,
    }
}

/// An expression of type `LockRequest`.
fn lock_request(client: &TokenStream, options: &Options) -> TokenStream {
    let function_path = quote!({
        fn here() {}
        ::lock_core::__private::enclosing_function(here)
    });
    let start = match &options.keys {
        Keys::FunctionPath => quote!(lock(#client, #function_path)),
        Keys::One(key) => quote!(lock(#client, #key)),
        Keys::List(keys) => quote!(lock_all(#client, [#(#keys),*])),
        Keys::Iterated(keys) => quote!(lock_all(#client, ::lock_core::__private::names(#keys))),
    };
    let label = match options.keys.template() {
        Some(template) => template.into_token_stream(),
        None => function_path,
    };
    let (wait, lease, min_hold) = (
        options.wait.iter(),
        options.lease.iter(),
        options.min_hold.iter(),
    );
    let (kind, on_lost) = (options.kind.iter(), options.on_lost.iter());
    quote! {
        ::lock_core::LockClient::#start
            .label(#label)
            #(.wait(#wait))*
            #(.lease(#lease))*
            #(.min_hold(#min_hold))*
            #(.kind(::lock_core::LockKind::#kind))*
            #(.on_lost(::lock_core::OnLost::#on_lost))*
    }
}

/// An expression of type `Result<the body's type, LockError>`.
fn run(function: &Function, options: &Options, request: &Ident) -> TokenStream {
    let output = output::nameable(&function.output);
    let statements = &function.body.stmts;
    let span = generated_at(&function.body);
    let body = quote_spanned!(span=> { #(#statements)* });
    if function.shape == Shape::Blocking {
        return quote!(#request.run_blocking(move || -> #output #body));
    }

    // An async block cannot declare its type. An early `return` does it, so that `?` and
    // coercions work and a wrong value is blamed on its own line.
    let declare_type = quote! {
        if false {
            return ::lock_core::__private::unreachable::<#output>();
        }
    };
    if options.detach.is_none() {
        return quote_spanned!(span=> #request.run(async move { #declare_type #body }).await);
    }

    // An argument that the body never names, such as a permit, must still live as long as it.
    let owned = function.parameters.iter().filter(|p| !p.borrowed);
    let keep_arguments = owned.map(|parameter| {
        let (conditions, name) = (&parameter.conditions, &parameter.name);
        quote!(#(#conditions)* #[allow(clippy::used_underscore_binding)] let _ = &#name;)
    });
    quote_spanned! {span=>
        #request.run_detached(async move { #declare_type #(#keep_arguments)* #body }).await
    }
}

/// Turns `outcome` into the function's return value.
fn report(function: &Function, options: &Options, outcome: &TokenStream) -> TokenStream {
    // A `Result` of two responses is itself a response, so the two may differ in type.
    let is_response = output::is_impl_into_response(&function.output);
    let span = generated_at(&function.output_tokens());
    let output = output::nameable(&function.output);
    match &options.or_else {
        Some(or_else) if is_response => quote!(#outcome.map_err(#or_else)),
        Some(or_else) => {
            let refuse_future = refuse_future(function, span);
            quote!(#refuse_future #outcome.unwrap_or_else(#or_else))
        }
        None if is_response => {
            let rejection = quote_spanned!(span=> ::lock_tower::LockRejection::from);
            quote!(#outcome.map_err(#rejection))
        }
        None => quote_spanned!(span=> ::lock_core::__private::flatten::<#output>(#outcome)),
    }
}

/// `or_else` takes any return type, so the compiler is asked whether an alias hides a future.
fn refuse_future(function: &Function, span: Span) -> Option<TokenStream> {
    let output = &function.output;
    output::is_spelt_out(output).then(|| {
        quote_spanned! {span=> {
            #[allow(unused_imports)]
            use ::lock_core::__private::ProbeFallback as _;
            ::lock_core::__private::refuse_future(::lock_core::__private::Probe::<#output>::NEW.sort());
        }}
    })
}
