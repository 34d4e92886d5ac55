//! Derives the compiler's stage and pass from the names on a stack.

use std::fmt;

use serde::Serialize;

use super::SampledFunction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CompilerStage {
    Preprocessor,
    Parser,
    SemanticAnalyzer,
    IrGenerator,
    /// A front end whose functions have no names.
    FrontEnd,
    SpirvTranslator,
    BitcodeReader,
    Optimizer,
    BackEnd,
    Linker,
}

use CompilerStage::*;

impl fmt::Display for CompilerStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Preprocessor => "preprocessor",
            Parser => "parser",
            SemanticAnalyzer => "semantic analyzer",
            IrGenerator => "IR generator",
            FrontEnd => "front end",
            SpirvTranslator => "SPIR-V translator",
            BitcodeReader => "bitcode reader",
            Optimizer => "optimizer",
            BackEnd => "back end",
            Linker => "linker",
        })
    }
}

/// Prefixes of function names, separated by spaces.
const FUNCTION_STAGES: [(CompilerStage, &str); 10] = [
    (
        Preprocessor,
        "clang::Preprocessor:: clang::TokenLexer:: clang::MacroArgs:: clang::Lexer:: \
         clang::PrintPreprocessedAction:: clang::DoPrintPreprocessedInput",
    ),
    (Parser, "clang::Parser:: clang::ParseAST"),
    (FrontEnd, "NvCliCompileSource"),
    (SemanticAnalyzer, "clang::Sema::"),
    (IrGenerator, "clang::CodeGen::"),
    (
        BitcodeReader,
        "BitcodeReader:: llvm::BitcodeModule:: llvm::Module::materialize",
    ),
    (
        SpirvTranslator,
        "SPIRV:: llvm::writeSpirv llvm::readSpirv spirv_to_nir vtn_",
    ),
    (
        Optimizer,
        "llvm::PassManager< llvm::legacy::PassManagerImpl::run clang::EmitBackendOutput \
         clang::emitBackendOutput nir_opt_ nir_lower_ nir_inline_ NvCliCompileBitcode",
    ),
    (
        BackEnd,
        "llvm::MachineFunctionPass:: llvm::SelectionDAGISel:: llvm::AsmPrinter:: \
         llvm::MCAssembler:: llvm::MCJIT:: aco_compile_shader",
    ),
    (
        Linker,
        "lld:: llvm::Linker:: llvm::IRMover:: clang::driver::Driver::ExecuteCompilation",
    ),
];

/// Prefixes of the names of libraries and executables that implement one stage.
const LIBRARY_STAGES: [(CompilerStage, &str); 4] = [
    (FrontEnd, "libclang-cpp libcommon_clang libopencl-clang"),
    (SpirvTranslator, "libLLVMSPIRVLib llvm-spirv"),
    (BackEnd, "libnvidia-ptxjitcompiler"),
    (Linker, "ld.bfd ld.gold ld.lld liblld libbfd"),
];

/// The methods by which LLVM's two pass managers run a pass.
const PASS_METHOD_NAMES: &str =
    "run runImpl runOnModule runOnSCC runOnFunction runOnLoop runOnRegion runOnMachineFunction";
/// Parts of the names of classes that run other passes, or that a pass queries.
const PASS_WRAPPER_NAMES: &str = "Manager Adaptor Analysis Wrapper Repeated MachineFunctionPass";
const PASS_MODEL_PREFIX: &str = "llvm::detail::PassModel<";

fn match_prefix(rules: &[(CompilerStage, &str)], name: &str) -> Option<CompilerStage> {
    let has_prefix =
        |prefixes: &str| (prefixes.split_whitespace()).any(|prefix| name.starts_with(prefix));
    let (stage, _) = rules.iter().find(|(_, prefixes)| has_prefix(prefixes))?;
    Some(*stage)
}

/// `full_name` is demangled, or empty for a stripped function.
pub fn find_stage(full_name: &str, library_name: &str) -> Option<CompilerStage> {
    match_prefix(&FUNCTION_STAGES, full_name)
        .or_else(|| match_prefix(&LIBRARY_STAGES, library_name))
}

/// The name of the pass whose entry point `full_name` is, if it is one.
pub fn find_pass_name(full_name: &str) -> Option<String> {
    if full_name.starts_with("nir_opt_") || full_name.starts_with("nir_lower_") {
        return Some(full_name.into());
    }
    let plain_name = replace_template_arguments(full_name, "");
    let (class, method) = plain_name.rsplit_once("::")?;
    if !PASS_METHOD_NAMES.split(' ').any(|known| known == method) {
        return None;
    }
    let class = find_pass_model_name(full_name).unwrap_or(class.into());
    let name = class.rsplit("::").next()?;
    let is_wrapper = PASS_WRAPPER_NAMES
        .split(' ')
        .any(|part| name.contains(part));
    (!is_wrapper).then(|| name.into())
}

/// The virtual method by which the function `name` runs a pass, if it is a pass manager's.
pub(super) fn find_pass_method(name: &str) -> Option<&'static str> {
    match name {
        "llvm::PassManager<>::run" | "llvm::ModuleToFunctionPassAdaptor::run" => Some("run"),
        "llvm::legacy::PassManagerImpl::run" => Some("runOnModule"),
        "llvm::FPPassManager::runOnFunction" => Some("runOnFunction"),
        "llvm::LPPassManager::runOnFunction" => Some("runOnLoop"),
        "llvm::MachineFunctionPass::runOnFunction" => Some("runOnMachineFunction"),
        _ => None,
    }
}

/// The second template argument of a `PassModel`, into whose `run` the pass's own may be inlined.
fn find_pass_model_name(full_name: &str) -> Option<String> {
    let arguments = replace_template_arguments(full_name.strip_prefix(PASS_MODEL_PREFIX)?, "");
    Some(arguments.split([',', '>']).nth(1)?.trim().into())
}

/// Replaces each outermost `<...>` that follows a name.
fn replace_template_arguments(name: &str, replacement: &str) -> String {
    let mut result = String::new();
    let mut depth = 0usize;
    for character in name.chars() {
        let is_operator = result.ends_with("operator") || result.ends_with("operator<");
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if !result.is_empty() && !is_operator => {
                depth = 1;
                result += replacement;
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => result.push(character),
            _ => {}
        }
    }
    result
}

/// Elides template arguments, which can fill thousands of columns.
pub(super) fn abbreviate_name(full_name: &str) -> String {
    let replacement =
        find_pass_model_name(full_name).map_or("<>".into(), |pass| format!("<{pass}>"));
    replace_template_arguments(full_name, &replacement).replace("(anonymous namespace)::", "")
}

/// Where a compiler is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompilerLocation {
    pub stage: CompilerStage,
    pub pass_name: Option<String>,
}

impl CompilerLocation {
    /// `functions` starts at the innermost frame.
    pub(super) fn from_stack<'a>(
        functions: impl Iterator<Item = &'a SampledFunction>,
    ) -> Option<Self> {
        let mut pass_name = None;
        let mut fallback = None;
        for function in functions {
            // A pass may call helpers with the same method names, so the outermost one counts.
            pass_name = function.pass_name.as_ref().or(pass_name);
            match function.stage {
                Some(FrontEnd) => fallback = Some(FrontEnd),
                Some(stage) => {
                    let has_passes = matches!(stage, Optimizer | BackEnd);
                    return Some(Self {
                        stage,
                        pass_name: pass_name.filter(|_| has_passes).cloned(),
                    });
                }
                None => {}
            }
        }
        fallback.map(|stage| Self {
            stage,
            pass_name: None,
        })
    }
}

impl fmt::Display for CompilerLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pass_name {
            Some(name) => write!(f, "{}, pass {name}", self.stage),
            None => write!(f, "{}", self.stage),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASS_MODEL_SYMBOL: &str = "llvm::detail::PassModel<llvm::Function, \
        pocl::BarrierTailReplication, llvm::AnalysisManager<llvm::Function> >::run";

    fn format_stack_location(names: &[&str]) -> Option<String> {
        let functions: Vec<SampledFunction> = names
            .iter()
            .map(|name| SampledFunction {
                stage: find_stage(name, ""),
                pass_name: find_pass_name(name),
                ..SampledFunction::from_label(name)
            })
            .collect();
        Some(CompilerLocation::from_stack(functions.iter())?.to_string())
    }

    #[test]
    fn names_the_innermost_stage_and_its_pass() {
        let manager =
            "llvm::PassManager<llvm::Function, llvm::AnalysisManager<llvm::Function> >::run";
        assert_eq!(
            format_stack_location(&["llvm::Helper::run", PASS_MODEL_SYMBOL, manager]).unwrap(),
            "optimizer, pass BarrierTailReplication"
        );
        assert_eq!(
            format_stack_location(&[
                "(anonymous namespace)::RAGreedy::runOnMachineFunction",
                "llvm::MachineFunctionPass::runOnFunction",
                "llvm::legacy::PassManagerImpl::run",
            ])
            .unwrap(),
            "back end, pass RAGreedy"
        );
        assert_eq!(
            format_stack_location(&[
                "malloc",
                "clang::TokenLexer::Lex",
                "clang::Parser::ParseExpression"
            ])
            .unwrap(),
            "preprocessor"
        );
        assert_eq!(format_stack_location(&["app::Server::run", "main"]), None);
    }

    #[test]
    fn abbreviates_templates_and_keeps_operators() {
        for (name, expected) in [
            (
                PASS_MODEL_SYMBOL,
                "llvm::detail::PassModel<pocl::BarrierTailReplication>::run",
            ),
            ("std::set<a<b>, c>::find", "std::set<>::find"),
            (
                "llvm::raw_ostream::operator<<",
                "llvm::raw_ostream::operator<<",
            ),
            ("<a::B as c::D>::run", "<a::B as c::D>::run"),
        ] {
            assert_eq!(abbreviate_name(name), expected);
        }
    }
}
