//! `$(( … ))`, without assignments.

use brush_parser::ast::{ArithmeticExpr, ArithmeticTarget, BinaryOperator, UnaryOperator};

use super::{Shell, has_hole};
use crate::error::Result;

/// The parser recurses at each operator.
const LONGEST: usize = 200;

impl Shell {
    /// `None` for what is not known.
    pub(super) fn arithmetic(&mut self, written: &str) -> Result<Option<i64>> {
        let text = self.text(&format!("\"{written}\""))?;
        if has_hole(&text) || text.len() > LONGEST || text.matches('(').count() > super::DEEPEST {
            return Ok(None);
        }
        Ok(brush_parser::arithmetic::parse(&text).ok().and_then(|sum| self.work_out(&sum)))
    }

    fn work_out(&self, sum: &ArithmeticExpr) -> Option<i64> {
        match sum {
            ArithmeticExpr::Literal(number) => Some(*number),
            ArithmeticExpr::Reference(ArithmeticTarget::Variable(name)) => {
                let text = self.value(name);
                // To bash, a leading zero makes it octal.
                text.parse().ok().filter(|number: &i64| number.to_string() == text)
            }
            ArithmeticExpr::UnaryOp(UnaryOperator::UnaryMinus, inner) => self.work_out(inner)?.checked_neg(),
            ArithmeticExpr::Conditional(test, then, otherwise) => {
                self.work_out(if self.work_out(test)? == 0 { otherwise } else { then })
            }
            ArithmeticExpr::BinaryOp(operator, left, right) => {
                let left = self.work_out(left)?;
                let right = self.work_out(right)?;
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
            _ => None,
        }
    }
}
