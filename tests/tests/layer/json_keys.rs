//! Keys from a JSON body.

use axum::{Json, routing::any};
use lock_tower::Locked;
use serde::Deserialize;
use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn every_spelling_of_a_value_is_one_key() {
    let store = Store::start().await;
    let site = Site::orders(store.keyed("k:{json.order.id:int}"), tell_key()).await;
    for id in [
        "42",
        " 42 ",
        "42.0",
        "4.2e1",
        "420E-1",
        r#""42""#,
        r#""+042""#,
        r#""\u00342""#,
    ] {
        let body = format!(
            "\r\n{{\"id\":1,\"x\":{{\"order\":{{\"id\":2}}}},\"\\u006frder\" : {{\"id\":{id}}}}}\n"
        );
        assert_eq!(site.send(json(body)).await.ok(), "k:42", "{id}");
    }
    for id in [(1u128 << 53) + 1, u64::MAX as u128 + 2, u128::MAX] {
        assert_eq!(
            site.send(json(format!(r#"{{"order":{{"id":{id}}}}}"#)))
                .await
                .ok(),
            format!("k:{id}")
        );
    }

    let site = Site::orders(store.keyed("k:{json.items.1.id:str}"), tell_key()).await;
    let texts = [
        (r#""\u00e9\/\ud83d\ude00""#, "é/😀"),
        (r#""é/😀""#, "é/😀"),
        ("7.0", "7"),
        ("-0", "0"),
        ("-0.0", "0"),
        ("true", "true"),
    ];
    for (id, text) in texts {
        let body = format!(r#"{{"items":[{{"id":"first"}},{{"id":{id}}},[]]}}"#);
        assert_eq!(site.send(json(body)).await.ok(), format!("k:{text}"));
    }
    site.send(json(r#"{"items":[0,{"id":"a\u003ab"}]}"#))
        .await
        .bad_request("must not contain");
}

#[tokio::test]
async fn unclear_bodies_are_refused_even_when_optional() {
    let store = Store::start().await;
    let layer = store.keyed("k:{json.order.id:int}");
    let bodies = [
        (
            r#"{"order":{"id":1,"id":2}}"#,
            "`id` is given more than once",
        ),
        (
            r#"{"order":{"id":1,"\u0069d":null}}"#,
            "`id` is given more than once",
        ),
        (
            r#"{"order":null,"order":{"id":1}}"#,
            "`order` is given more than once",
        ),
        (
            r#"{"order":[1]}"#,
            "expected an object with the member `id`",
        ),
        ("[[1]]", "expected an object with the member `order`"),
        (r#""{\"order\":{\"id\":1}}""#, "invalid type: string,"),
        (r#"{"order":{"id":[1]}}"#, "must be a single value"),
        (r#"{"order":{"id":""}}"#, "`order.id` is empty"),
        (r#"{"order":{"id":true}}"#, "must be a whole number"),
        (r#"{"order":{"id":1.5}}"#, "not exactly whole"),
        (
            r#"{"order":{"id":9007199254740993.0}}"#,
            "not exactly whole",
        ),
        (r#"{"order":{"id":1e999}}"#, "not exactly whole"),
        (r#"{"order":{"id":"\ud800"}}"#, "not valid Unicode"),
        (r#"{} {"order":{"id":1}}"#, "trailing characters"),
        (r#"{"order":{"id":1}"#, "EOF"),
        ("order.id=1", "line 1 column 1"),
    ];
    for layer in [layer.clone(), layer.optional()] {
        let site = Site::orders(layer, tell_key()).await;
        for (body, reason) in bodies {
            site.send(json(body)).await.bad_request(reason);
        }
    }
}

#[tokio::test]
async fn null_and_no_body_are_absent() {
    let store = Store::start().await;
    let layer = store.keyed("k:{json.order.id:int}");
    let required = Site::orders(layer.clone(), tell_key()).await;
    let optional = Site::orders(layer.optional(), tell_key()).await;
    for body in [
        "",
        "null",
        "{}",
        r#"{"order":null}"#,
        r#"{"order":{"id":null}}"#,
        r#"{"order":{"ID":1}}"#,
    ] {
        required
            .send(json(body))
            .await
            .bad_request("JSON member `order.id` is missing");
        assert_eq!(optional.send(json(body)).await.ok(), "unlocked");
    }
    // The content type is no way round the lock.
    assert_eq!(
        optional
            .send(request("POST", "/orders/1", r#"{"order":{"id":1}}"#))
            .await
            .ok(),
        "k:1"
    );
}

#[tokio::test]
async fn bodies_that_hide_a_value_which_serde_would_find_are_refused() {
    #[derive(Deserialize)]
    struct Order {
        id: u64,
    }
    let typed = any(async |Json(order): Json<Order>| order.id.to_string());
    let untyped = any(async |Json(order): Json<Value>| order["id"].to_string());
    let store = Store::start().await;
    let layer = store.keyed("k:{json.id:int}").optional();
    for (handler, body) in [
        (typed, "[42]"),
        (
            untyped,
            r#"{"$serde_json::private::RawValue":"{\"id\":42}"}"#,
        ),
    ] {
        let unguarded = Site::orders(layer.clone().when(|_| false), handler.clone()).await;
        assert_eq!(unguarded.send(json(body)).await.ok(), "42");
        Site::orders(layer.clone(), handler)
            .await
            .send(json(body))
            .await
            .bad_request("JSON");
    }
}

#[tokio::test]
async fn deep_nesting_and_repeats_elsewhere_do_not_matter_and_the_body_passes_unchanged() {
    let store = Store::start().await;
    let handler = any(async |lock: Locked, body: String| format!("{}{body}", lock.key()));
    let site = Site::orders(store.keyed("k:{json.id:int}:{json.id:str}"), handler).await;
    let deep = "[".repeat(200_000) + &"]".repeat(200_000);
    let body = format!(r#"{{ "x": {deep}, "x": 1.50, "id": "07" }} "#);
    for protocol in PROTOCOLS {
        assert!(site.send_over(protocol, json(body.clone())).await.ok() == format!("k:7:07{body}"));
    }
    site.send(json(format!(r#"{{"id":{deep}}}"#)))
        .await
        .bad_request("must be a single value");
}
