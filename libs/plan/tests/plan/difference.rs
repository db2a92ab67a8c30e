use serde_json::json;
use upkeep_model::Secrets;
use upkeep_plan::difference;
use upkeep_scenario::sample_app;

#[test]
fn only_what_differs_is_listed_and_no_secret_shows() {
    let before = r#"{"env": {"PIN": "1234", "SAME": "x", "GONE": "y"}, "memory": "64M"}"#;
    let after = r#"{"env": {"SAME": "x", "URL": "db://ann:hunter22@db"}, "memory": "1G",
                    "instances": 1, "command": ["serve", "--key=open-sesame"]}"#;
    let secrets: Secrets = serde_json::from_value(json!({
        "variables": {"PIN": "1234", "PASSWORD": "hunter22"},
        "services": {"sql": [{"credentials": {"key": "open-sesame"}}]},
    }))
    .unwrap();
    let (before, after) = (sample_app("web", before), sample_app("web", after));
    let changes = difference::of_settings(Some(&before), &after, &[secrets]);
    let rows = Vec::from_iter(changes.iter().map(|it| json!([it.field, it.old, it.new])));
    let want = json!([
        ["command", "serve", ["serve", "--key=[secret]"]],
        ["env.GONE", "y", null],
        ["env.PIN", "[secret]", null],
        ["env.URL", null, "db://ann:[secret]@db"],
        ["memory", "64M", "1G"],
    ]);
    assert_eq!(json!(rows), want);
}
