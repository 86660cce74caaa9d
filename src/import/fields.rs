//! Takes fields out of a Kubernetes object as they are translated.

use serde_json::Value;

use crate::python::syntax::display;

/// Removes a value, so that what is left over can be noted.
pub fn take(object: &mut Value, pointer: &str) -> Option<String> {
    object.pointer_mut(pointer).map(Value::take).filter(|value| !value.is_null()).map(|value| display(&value))
}

/// Removes a value if it is the one that `mxb` gives.
pub fn take_if(object: &mut Value, pointer: &str, own: &Value) {
    if object.pointer(pointer) == Some(own) {
        take(object, pointer);
    }
}
