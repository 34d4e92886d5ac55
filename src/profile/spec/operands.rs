//! Static analysis of an expression: the operands of its result and of its multiplications.

use minijinja::machinery::ast::{BinOpKind, CallArg, Expr};

/// The literals and names that a value is computed from, excluding conditions and subscripts.
#[derive(Default)]
pub struct OperandSummary {
    pub variable_names: Vec<String>,
    pub has_float: bool,
    /// Whether a string, a list or a map is an operand.
    pub has_sequence: bool,
}

impl OperandSummary {
    pub fn from_result(expression: &Expr) -> Self {
        let mut operands = Self::default();
        operands.collect_operands(expression);
        operands
    }

    /// The operands of every multiplication. In Jinja, multiplying a string or a list repeats it.
    pub fn from_products(expression: &Expr) -> Self {
        let mut operands = Self::default();
        let mut pending = vec![expression];
        while let Some(node) = pending.pop() {
            if matches!(node, Expr::BinOp(operation) if matches!(operation.op, BinOpKind::Mul)) {
                operands.collect_operands(node);
            }
            pending.extend(list_children(node));
        }
        operands
    }

    fn collect_operands(&mut self, expression: &Expr) {
        match expression {
            Expr::Var(variable) => self.variable_names.push(variable.id.into()),
            Expr::Const(constant) => {
                self.has_float |= is_float(&constant.value);
                self.has_sequence |= is_sequence(&constant.value);
            }
            Expr::IfExpr(conditional) => {
                self.collect_operands(&conditional.true_expr);
                if let Some(false_branch) = &conditional.false_expr {
                    self.collect_operands(false_branch);
                }
            }
            Expr::GetItem(item) => match &item.expr {
                Expr::List(list) => list
                    .items
                    .iter()
                    .for_each(|element| self.collect_operands(element)),
                // A named list has only numbers and strings.
                Expr::Var(_) => {}
                _ => self.has_sequence = true,
            },
            Expr::Call(call) => call
                .args
                .iter()
                .for_each(|argument| self.collect_operands(get_argument(argument))),
            Expr::UnaryOp(operation) => self.collect_operands(&operation.expr),
            Expr::BinOp(operation) => match operation.op {
                BinOpKind::Concat => self.has_sequence = true,
                BinOpKind::Eq | BinOpKind::Ne | BinOpKind::In => {}
                BinOpKind::Lt | BinOpKind::Lte | BinOpKind::Gt | BinOpKind::Gte => {}
                _ => {
                    self.collect_operands(&operation.left);
                    self.collect_operands(&operation.right);
                }
            },
            Expr::Compare(_) | Expr::Test(_) => {}
            _ => self.has_sequence = true,
        }
    }
}

pub fn is_float(value: &minijinja::Value) -> bool {
    value.is_number() && !value.is_integer()
}

pub fn is_sequence(value: &minijinja::Value) -> bool {
    value.as_str().is_some() || value.as_object().is_some()
}

fn get_argument<'e, 'a>(argument: &'e CallArg<'a>) -> &'e Expr<'a> {
    match argument {
        CallArg::Pos(value)
        | CallArg::Kwarg(_, value)
        | CallArg::PosSplat(value)
        | CallArg::KwargSplat(value) => value,
    }
}

fn list_children<'e, 'a>(expression: &'e Expr<'a>) -> Vec<&'e Expr<'a>> {
    match expression {
        Expr::Var(_) | Expr::Const(_) => Vec::new(),
        Expr::Slice(node) => [&node.start, &node.stop, &node.step]
            .into_iter()
            .flatten()
            .chain([&node.expr])
            .collect(),
        Expr::UnaryOp(node) => vec![&node.expr],
        Expr::BinOp(node) => vec![&node.left, &node.right],
        Expr::Compare(node) => node
            .ops
            .iter()
            .map(|operation| &operation.expr)
            .chain([&node.expr])
            .collect(),
        Expr::IfExpr(node) => node
            .false_expr
            .iter()
            .chain([&node.test_expr, &node.true_expr])
            .collect(),
        Expr::Filter(node) => node
            .args
            .iter()
            .map(get_argument)
            .chain(&node.expr)
            .collect(),
        Expr::Test(node) => node
            .args
            .iter()
            .map(get_argument)
            .chain([&node.expr])
            .collect(),
        Expr::GetAttr(node) => vec![&node.expr],
        Expr::GetItem(node) => vec![&node.expr, &node.subscript_expr],
        Expr::Call(node) => node
            .args
            .iter()
            .map(get_argument)
            .chain([&node.expr])
            .collect(),
        Expr::List(node) => node.items.iter().collect(),
        Expr::Tuple(node) => node.items.iter().collect(),
        Expr::Map(node) => node.keys.iter().chain(&node.values).collect(),
    }
}
