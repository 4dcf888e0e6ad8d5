//! A reference belongs to its key.

use super::*;

#[tokio::test]
async fn a_reference_is_a_keys_own_and_stays_so_through_an_export() {
    let keys = key("one", "wallet", "") + &key("two", "wallet", "");
    let start = async || Setup::new().with_keys(&keys).flags(&["--admin.port=0"]).start().await;
    let (daemon, raws) = (start().await, transfers(&funded(0), 0..3));
    let send = async |client: &Client, raw: &Raw| {
        client.call("txpool_send", json!([{ "raw": raw.bytes, "reference": "a" }])).await
    };
    let (one, two) = (daemon.with_key("one"), daemon.with_key("two"));
    assert_eq!(send(&one, &raws[0]).await, json!(raws[0].hash));
    assert_eq!(send(&two, &raws[1]).await, json!(raws[1].hash));
    assert_eq!(one.status(raws[0].hash).await["reference"], "a");
    assert_eq!(two.status(raws[0].hash).await["reference"], json!(null));

    let exported = daemon.admin().command(&["export"]).await.stdout;
    let next = start().await;
    let file = next.setup.write("export", exported);
    assert_eq!(next.with_key("one").command(&["import", &file]).await.code, 1);
    assert_eq!(next.admin().command(&["import", &file]).await.code, 0);
    for (name, first) in [("one", &raws[0]), ("two", &raws[1])] {
        let client = next.with_key(name);
        assert_eq!(send(&client, &raws[2]).await, json!(first.hash));
        let status = client.call("txpool_referenceStatus", json!([funded(0).address(), "a"])).await;
        assert_eq!(status["hash"], json!(first.hash));
    }
}
