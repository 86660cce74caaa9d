//! `$(( … ))`, `(( … ))` and `let`.

use brush_parser::ast::{ArithmeticExpr, ArithmeticTarget, BinaryOperator, UnaryAssignmentOperator, UnaryOperator};

use super::{Shell, has_hole, hole};
use crate::error::Result;

/// The parser recurses at each operator.
const LONGEST: usize = 200;

impl Shell {
    /// `None` for what is not known.
    pub(super) fn arithmetic(&mut self, written: &str) -> Result<Option<i64>> {
        let text = self.text(&format!("\"{written}\""))?;
        let mut value = None;
        if !has_hole(&text) && text.len() <= LONGEST && text.matches('(').count() <= super::DEEPEST {
            value = brush_parser::arithmetic::parse(&text).ok().and_then(|sum| self.work_out(&sum));
        }
        if value.is_none() {
            self.forget_assigned(&text);
        }
        Ok(value)
    }

    /// For an expression that is not worked out: each variable that it may assign becomes a hole.
    pub(super) fn forget_assigned(&mut self, text: &str) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut rest = text;
        while let Some(start) = rest.find(is_in_name) {
            let (before, from_name) = rest.split_at(start);
            let (name, after) = from_name.split_at(from_name.find(|c| !is_in_name(c)).unwrap_or(from_name.len()));
            let is_stepped = ["++", "--"].iter().any(|step| before.ends_with(step) || after.starts_with(step));
            let operator = after.trim_start().split_once('=').filter(|(_, value)| !value.starts_with('='));
            let is_assigned = operator.is_some_and(|(operator, _)| {
                matches!(operator, "" | "+" | "-" | "*" | "/" | "%" | "&" | "|" | "^" | "<<" | ">>")
            });
            if is_stepped || is_assigned {
                self.assign(name.to_owned(), hole(""));
            }
            rest = after;
        }
    }

    fn number(&self, name: &str) -> Option<i64> {
        let text = self.value(name);
        // To bash, a leading zero makes it octal.
        text.parse().ok().filter(|number: &i64| number.to_string() == text)
    }

    fn store(&mut self, name: &str, value: i64) -> i64 {
        self.assign(name.to_owned(), value.to_string());
        value
    }

    fn work_out(&mut self, sum: &ArithmeticExpr) -> Option<i64> {
        use ArithmeticTarget::Variable;
        use UnaryAssignmentOperator::{PostfixDecrement, PostfixIncrement, PrefixIncrement};
        match sum {
            ArithmeticExpr::Literal(number) => Some(*number),
            ArithmeticExpr::Reference(Variable(name)) => self.number(name),
            ArithmeticExpr::UnaryOp(UnaryOperator::UnaryMinus, inner) => self.work_out(inner)?.checked_neg(),
            ArithmeticExpr::Conditional(test, then, otherwise) => {
                let taken = if self.work_out(test)? == 0 { otherwise } else { then };
                self.work_out(taken)
            }
            ArithmeticExpr::BinaryOp(operator, left, right) => {
                combine(operator, self.work_out(left)?, self.work_out(right)?)
            }
            ArithmeticExpr::Assignment(Variable(name), right) => {
                let value = self.work_out(right)?;
                Some(self.store(name, value))
            }
            ArithmeticExpr::BinaryAssignment(operator, Variable(name), right) => {
                let value = combine(operator, self.number(name)?, self.work_out(right)?)?;
                Some(self.store(name, value))
            }
            ArithmeticExpr::UnaryAssignment(operator, Variable(name)) => {
                let before = self.number(name)?;
                let step = if matches!(operator, PrefixIncrement | PostfixIncrement) { 1 } else { -1 };
                let after = self.store(name, before.checked_add(step)?);
                Some(if matches!(operator, PostfixIncrement | PostfixDecrement) { before } else { after })
            }
            _ => None,
        }
    }
}

fn combine(operator: &BinaryOperator, left: i64, right: i64) -> Option<i64> {
    match operator {
        BinaryOperator::Add => left.checked_add(right),
        BinaryOperator::Subtract => left.checked_sub(right),
        BinaryOperator::Multiply => left.checked_mul(right),
        BinaryOperator::Divide => left.checked_div(right),
        BinaryOperator::Modulo => left.checked_rem(right),
        BinaryOperator::Power => left.checked_pow(right.try_into().ok()?),
        BinaryOperator::LessThan => Some((left < right).into()),
        BinaryOperator::LessThanOrEqualTo => Some((left <= right).into()),
        BinaryOperator::GreaterThan => Some((left > right).into()),
        BinaryOperator::GreaterThanOrEqualTo => Some((left >= right).into()),
        BinaryOperator::Equals => Some((left == right).into()),
        BinaryOperator::NotEquals => Some((left != right).into()),
        _ => None,
    }
}
