//! MaxText's step lines. They are read by key, because each version prints other ones.

use indexmap::IndexMap;
use serde_json::{Value, json};

const MARKER: &str = "completed step:";

#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    pub number: u64,
    /// By names such as `loss` and `tflops-per-device`.
    pub values: IndexMap<String, f64>,
}

impl Step {
    pub fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split_once(MARKER)?.1.split(',');
        let number = parts.next()?.trim().parse().ok()?;
        let value = |part: &str| {
            let (key, value) = part.split_once(':')?;
            let value = value.trim().split(|c: char| c.is_whitespace() || c.is_control()).next()?;
            Some((name(key.trim()), value.parse().ok()?))
        };
        Some(Self { number, values: parts.filter_map(value).collect() })
    }

    /// JSON has no NaN or infinity, so those are the strings `"nan"`, `"inf"` and `"-inf"`.
    pub fn json(&self) -> Value {
        let number =
            |value: f64| if value.is_finite() { json!(value) } else { json!(value.to_string().to_lowercase()) };
        let values = self.values.iter().map(|(name, value)| (name.clone(), number(*value)));
        Value::Object([("step".to_owned(), json!(self.number))].into_iter().chain(values).collect())
    }
}

fn name(key: &str) -> String {
    match key {
        "TFLOP/s/device" => "tflops-per-device".to_owned(),
        "Tokens/s/device" => "tokens-per-second-per-device".to_owned(),
        other => other.to_lowercase().replace(['_', ' '], "-").replace('/', "-per-"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_of_every_era_are_read_by_key() {
        let old = "completed step: 11, seconds: 13.484, TFLOP/s/device: 302.311, Tokens/s/device: 3645.203, total_weights: 12582912, loss: 10.546";
        let expected = json!({"step": 11, "seconds": 13.484, "tflops-per-device": 302.311, "tokens-per-second-per-device": 3645.203, "total-weights": 12582912.0, "loss": 10.546});
        assert_eq!(Step::parse(old).unwrap().json(), expected);
        let new =
            "I0101 12:00:00.0 1 metric_logger.py:1] completed step: 0, seconds: 1.5, loss: nan, perplexity: inf\x1b[0m";
        assert_eq!(
            Step::parse(new).unwrap().json(),
            json!({"step": 0, "seconds": 1.5, "loss": "nan", "perplexity": "inf"})
        );
        assert_eq!(Step::parse("completed step: soon"), None);
    }
}
