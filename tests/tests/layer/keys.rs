//! Keys from the path, the query and headers.

use std::collections::HashMap;

use axum::{
    extract::{Path, Query},
    routing::any,
};
use lock_tower::Locked;
use uuid::Uuid;

use crate::support::*;

/// Answers with the layer's key, having checked that it is what the handler would format.
fn agree(lock: &Locked, value: impl std::fmt::Display) -> String {
    assert_eq!(lock.key(), format!("k:{value}"));
    value.to_string()
}

#[tokio::test]
async fn every_spelling_of_an_integer_is_the_handlers_integer() {
    let store = Store::start().await;
    let handler = any(async |lock: Locked, Path(id): Path<i128>| agree(&lock, id));
    let site = Site::orders(store.keyed("k:{path.id:int}"), handler).await;
    let min = i128::MIN.to_string();
    let padded = format!("{}42", "0".repeat(2000));
    let spellings = [
        ("042", "42"),
        ("+42", "42"),
        ("%2B%34%32", "42"),
        (&padded, "42"),
        ("-0", "0"),
        ("-07", "-7"),
        (&min, &min),
    ];
    for (spelling, id) in spellings {
        assert_eq!(
            site.send(post(&format!("/orders/{spelling}"))).await.ok(),
            id
        );
    }
    let too_large = "9".repeat(39);
    for spelling in [
        "x", "4.0", "1e3", "0x2a", "4_2", "%2042", "--1", "+", "%D9%A4", "%2534", &too_large,
    ] {
        site.send(post(&format!("/orders/{spelling}")))
            .await
            .bad_request("path parameter `id` must be a whole number");
    }
}

#[tokio::test]
async fn every_spelling_of_a_uuid_is_the_handlers_uuid() {
    let store = Store::start().await;
    let handler = any(async |lock: Locked, Path(id): Path<Uuid>| agree(&lock, id));
    let site = Site::orders(store.keyed("k:{path.id:uuid}"), handler).await;
    let id = "67e55044-10b1-426f-9247-bb680e5fe0c8";
    for spelling in [
        id.to_uppercase(),
        id.replace('-', ""),
        format!("%7B{id}%7D"),
        format!("urn:uuid:{id}"),
    ] {
        assert_eq!(
            site.send(post(&format!("/orders/{spelling}"))).await.ok(),
            id
        );
    }
    site.send(post(&format!("/orders/{id}0")))
        .await
        .bad_request("must be a UUID");
}

#[tokio::test]
async fn text_is_decoded_as_the_handler_decodes_it() {
    let store = Store::start().await;
    let handler = any(async |lock: Locked, Path(id): Path<String>| agree(&lock, id));
    let site = Site::orders(store.keyed("k:{path.id:str}"), handler).await;
    for (spelling, text) in [
        ("a+b", "a+b"),
        ("a%20b", "a b"),
        ("%c3%A9", "é"),
        ("a%2Fb", "a/b"),
        ("%253A", "%3A"),
    ] {
        assert_eq!(
            site.send(post(&format!("/orders/{spelling}"))).await.ok(),
            text
        );
    }
    site.send(post("/orders/%FF")).await.bad_request("UTF-8");

    let handler = any(
        async |lock: Locked, Query(query): Query<HashMap<String, String>>| {
            agree(&lock, &query["id"])
        },
    );
    let site = Site::orders(store.keyed("k:{query.id:str}"), handler).await;
    let queries = [
        ("id=a+b", "a b"),
        ("id=a%2Bb", "a+b"),
        ("%69d=a", "a"),
        ("ID=b&&id=a=;id=c", "a=;id=c"),
        ("id=%FF", "\u{fffd}"),
    ];
    for (query, text) in queries {
        assert_eq!(
            site.send(post(&format!("/orders/1?{query}"))).await.ok(),
            text
        );
    }
}

#[tokio::test]
async fn str_refuses_what_could_reach_another_key_and_raw_takes_it() {
    let store = Store::start().await;
    let strict = Site::orders(store.keyed("k:{path.id:str}"), tell_key()).await;
    let raw = Site::orders(store.keyed("k:{path.id:raw}"), tell_key()).await;
    for (spelling, text) in [
        ("a:b", "a:b"),
        ("%7Ba", "{a"),
        ("a%7D", "a}"),
        ("a%00", "a\0"),
        ("%0A", "\n"),
        ("%C2%85", "\u{85}"),
    ] {
        let uri = format!("/orders/{spelling}");
        strict
            .send(post(&uri))
            .await
            .bad_request("must not contain");
        assert_eq!(raw.send(post(&uri)).await.ok(), format!("k:{text}"));
    }
    assert_eq!(
        raw.send(post(&format!("/orders/{}", "x".repeat(1022))))
            .await
            .ok()
            .len(),
        1024
    );
    raw.send(post(&format!("/orders/{}", "x".repeat(1023))))
        .await
        .bad_request("1024 bytes");
}

#[tokio::test]
async fn headers_are_found_in_any_case_over_both_protocols() {
    let store = Store::start().await;
    let site = Site::orders(
        store.keyed("k:{header.X-Tenant:str}:{header.Host:raw}"),
        tell_key(),
    )
    .await;
    for protocol in PROTOCOLS {
        let from = async |tenant: &[u8]| {
            site.send_over(protocol, with_header(order(), "x-TENANT", tenant))
                .await
        };
        assert_eq!(from("Café".as_bytes()).await.ok(), "k:Café:shop.test");
        from(b"Caf\xe9")
            .await
            .bad_request("header `x-tenant` is not valid Unicode");
    }
}

#[tokio::test]
async fn optional_excuses_only_an_absent_value() {
    let store = Store::start().await;
    let layer = store.keyed("k:{header.x-tenant:str}:{query.id:int}");
    let required = Site::orders(layer.clone(), tell_key()).await;
    let optional = Site::orders(layer.optional(), tell_key()).await;
    let call = |tenants: &[&str], query| {
        let request = post(&format!("/orders/1?{query}"));
        tenants.iter().fold(request, |request, tenant| {
            with_header(request, "x-tenant", tenant)
        })
    };

    required
        .send(call(&[], "id=1"))
        .await
        .bad_request("header `x-tenant` is missing");
    required
        .send(call(&["a"], ""))
        .await
        .bad_request("query parameter `id` is missing");
    assert_eq!(optional.send(call(&[], "id=1")).await.ok(), "unlocked");
    assert_eq!(optional.send(call(&["a"], "")).await.ok(), "unlocked");
    for site in [required, optional] {
        assert_eq!(site.send(call(&["a"], "id=1")).await.ok(), "k:a:1");
        site.send(call(&[""], "id=1")).await.bad_request("is empty");
        site.send(call(&["a"], "id")).await.bad_request("is empty");
        site.send(call(&["a", "a"], "id=1"))
            .await
            .bad_request("more than once");
        site.send(call(&["a"], "id=1&%69d=2"))
            .await
            .bad_request("more than once");
        site.send(call(&[], "id=x"))
            .await
            .bad_request("whole number");
    }
}
