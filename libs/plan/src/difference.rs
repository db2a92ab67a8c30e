//! The difference between an app as it is and as a push would leave it, field by field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use upkeep_api::FieldChange;
use upkeep_model::{App, SealedSecrets, Secrets};

const HIDDEN: &str = "[secret]";

/// `before` is `None` for a new app. No value of `secrets` shows, wherever it has been pasted.
pub fn of_settings(before: Option<&App>, after: &App, secrets: &[Secrets]) -> Vec<FieldChange> {
    let masks = Vec::from_iter(secrets.iter().map(Secrets::mask));
    let mask = |text| masks.iter().fold(text, |text, mask| mask.for_lines()(text));
    let names = secrets.iter().flat_map(|it| it.variables.keys());
    let secret_fields = Vec::from_iter(names.map(|name| format!("env.{name}")));
    let mut changes = changes(before.map(fields).unwrap_or_default(), fields(after));
    for FieldChange { field, old, new } in &mut changes {
        // It may be too short to mask, and be on its way from `env` into a secret.
        let is_secret = secret_fields.iter().any(|it| field.ends_with(it));
        for value in old.iter_mut().chain(new) {
            if is_secret { *value = HIDDEN.into() } else { rewrite(value, &mask) }
        }
    }
    changes
}

/// A value that is set again to what it was keeps its seal, so no key is needed.
pub fn of_secrets(before: &SealedSecrets, after: &SealedSecrets) -> Vec<FieldChange> {
    let fields = |set: &SealedSecrets| {
        let variables = set.variables.iter().map(|(name, it)| (format!("secret.{name}"), it));
        let bindings = set.bindings.iter().map(|(name, it)| (format!("binding.{name}"), it));
        variables.chain(bindings).map(|(field, sealed)| (field, json!(sealed))).collect()
    };
    let hide = |value: Option<Value>| value.map(|_| HIDDEN.into());
    let changes = changes(fields(before), fields(after)).into_iter();
    changes.map(|it| FieldChange { old: hide(it.old), new: hide(it.new), ..it }).collect()
}

fn changes(mut old: BTreeMap<String, Value>, mut new: BTreeMap<String, Value>) -> Vec<FieldChange> {
    let all = BTreeSet::from_iter(old.keys().chain(new.keys()).cloned()).into_iter();
    all.map(|field| FieldChange { old: old.remove(&field), new: new.remove(&field), field })
        .filter(|it| it.old != it.new)
        .collect()
}

/// The count and the routes are those in force, so that saying a default is no change.
fn fields(app: &App) -> BTreeMap<String, Value> {
    let (mut fields, mut nested) = (BTreeMap::new(), vec![(String::new(), json!(app.spec))]);
    while let Some((path, value)) = nested.pop() {
        let dot = if path.is_empty() { "" } else { "." };
        match value {
            Value::Object(inner) => {
                nested.extend(inner.into_iter().map(|(key, it)| (format!("{path}{dot}{key}"), it)))
            }
            leaf => _ = fields.insert(path, leaf),
        }
    }
    fields.remove("name");
    fields.extend([
        ("instances".into(), app.spec.instance_count().into()),
        ("routes".into(), json!(app.routes)),
        ("state".into(), json!(app.state)),
    ]);
    fields
}

fn rewrite(value: &mut Value, mask: &impl Fn(String) -> String) {
    match value {
        Value::String(text) => *text = mask(std::mem::take(text)),
        Value::Array(items) => items.iter_mut().for_each(|it| rewrite(it, mask)),
        Value::Object(fields) => fields.values_mut().for_each(|it| rewrite(it, mask)),
        _ => {}
    }
}
