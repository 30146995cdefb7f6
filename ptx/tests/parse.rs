//! Text to tree and back.

use std::fs;

use ptxsan_ptx::{Constant, Initial, Item, Module, Op, Operand, parse};
use ptxsan_test_toolkit::{assemble, files, repository};

const SYNTAX: &str = include_str!("syntax.ptx");

fn samples() -> Vec<String> {
    let fixtures = files(&repository().join("kernels-tests/fixtures"), "ptx");
    fixtures.iter().map(|path| fs::read_to_string(path).unwrap()).chain([SYNTAX.into()]).collect()
}

fn initial_values(module: &Module, name: &str) -> String {
    module.variables().find(|variable| variable.name == name).unwrap().to_string().split(" = ").nth(1).unwrap().into()
}

fn error(body: &str) -> String {
    parse(&format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}")).unwrap_err().to_string()
}

#[test]
fn printing_then_parsing_is_the_identity() {
    for text in samples() {
        let module = parse(&text).unwrap();
        assert!(parse(&module.to_string()).unwrap() == module, "{module}");
    }
}

#[test]
fn rare_forms_still_assemble_once_printed() {
    assemble(&parse(SYNTAX).unwrap().to_string());
}

#[test]
fn initializers_are_folded_and_their_gaps_filled() {
    let module = parse(SYNTAX).unwrap();
    assert_eq!(initial_values(&module, "grid"), "{{1, 0}, {-2, 3}}");
    assert_eq!(initial_values(&module, "pointers"), "{generic(counter), generic(grid)+4, 48}");
    assert_eq!(initial_values(&module, "packed"), "{0xFF(generic(counter)+2), 0xFF00(generic(counter)+2), 18}");
    let pairs = module.variables().find(|variable| variable.name == "pairs").unwrap();
    assert_eq!(pairs.size(), 16);
    assert_eq!(pairs.initializer.as_ref().unwrap()[2], Initial::Constant(Constant::F64((-0.2f64).to_bits())));
    assert!(module.items.contains(&Item::File { index: 1, path: "C:\\odd é\".cu".into() }));
}

#[test]
fn an_inner_scope_has_its_own_registers_and_labels() {
    let module = parse(SYNTAX).unwrap();
    let body = module.functions().last().unwrap().body.as_ref().unwrap();
    assert_eq!(body.registers.iter().filter(|register| register.name.starts_with('x')).count(), 3);
    let target = |branch: &ptxsan_ptx::Instruction| match branch.operands[0] {
        Operand::Label(label) => label.0,
        _ => panic!("{branch:?}"),
    };
    let targets: Vec<u32> = body.instructions().filter(|found| found.op() == Op::Branch).map(target).collect();
    assert_eq!(targets, [0, 1, 4]);
}

#[test]
fn a_file_as_it_is_really_saved_reads_the_same() {
    let saved = format!("\u{feff}{}\0\0", SYNTAX.replace('\n', "\r\n").replace("a comment", "caf\u{fffd}"));
    assert_eq!(parse(&saved), parse(SYNTAX));
}

#[test]
fn an_unknown_instruction_prints_as_it_was_read() {
    let instruction = "@!%p frob.sync::x.f6 {%r, _}, [%r+4], -1;";
    let text = format!(".version 9.9\n.target sm_999\n.entry k() {{ .reg .pred %p; .reg .b32 %r; {instruction} }}");
    assert!(parse(&text).unwrap().to_string().contains(instruction));
}

#[test]
fn an_array_s_element_is_an_address() {
    let kernel = |body: &str| {
        let start = ".version 8.0\n.target sm_80\n.global .v2 .u32 g[8];\n.entry k(.param .u16 p[4])";
        parse(&format!("{start} {{ .reg .b64 x; .shared .u64 s[4]; {body} }}")).unwrap()
    };
    assert_eq!(
        kernel("ld.global.u64 x, g[2]; st.shared.u64 s[1+2], x; ld.param.u16 x, p[3]; mov.u64 x, s[1];"),
        kernel("ld.global.u64 x, [g+8]; st.shared.u64 [s+24], x; ld.param.u16 x, [p+6]; mov.u64 x, s+8;")
    );
}

#[test]
fn a_register_can_index_an_array() {
    let body = "ld.u32 x, s[i+2]; @p st.global.u32 g[j], x; mov.u32 x, s[i]; cvta.shared.u64 j, s[x+-1];";
    let start = ".version 8.0\n.target sm_80\n.address_size 64\n.global .u32 g[8];\n.entry k()";
    let text = format!("{start} {{ .reg .b32 x, i; .reg .s64 j; .reg .pred p; .shared .u32 s[4]; {body} }}");
    let module = parse(&text).unwrap();
    assert_eq!(parse(&module.to_string()).unwrap(), module);
    assemble(&text);
    assemble(&module.to_string());
}

#[test]
fn errors_name_the_line_and_the_cause() {
    let cases = [
        (".entry k() {\n.reg .b32 %r<2>;\nmov.b32 %r2, 0;\n}", "line 6: `%r2` is not declared"),
        (".entry k() {\n{ inner: ret; }\nbra inner;\n}", "line 6: `inner` is not declared"),
        (
            ".entry k() {\n.reg .b32 a;\nmov.b32 a, 0\nret;\n}",
            "line 6: expected `,` or `;` in this `mov.b32`, found `ret`",
        ),
        (".entry k() {\nst.u32 [0];\n}", "line 5: this `st.u32` lacks an operand: it has 1 of 2"),
        (
            ".global .u32 a[2]; .entry k() { .reg .f32 i; ld.global.f32 i, a[i]; }",
            "line 4: expected an integer register as the index, found `i`",
        ),
        (".entry k() {\nmov.b32 %x, 0;\n.reg .b32 %x; mov.b32 %x, 0; }", "line 5: `%x` is used before it is declared"),
        (".entry k() {\nret;", "line 5: expected `}` to end the function, found the end of the file"),
        (".entry k() {\na: a: ret; }", "line 5: the label `a` is defined twice"),
        (".entry k() {}\n.entry k() {}", "line 5: `k` is defined twice"),
        (".global .u32 a[1] = {1, 2};", "line 4: `a` has more initial values than elements"),
        (".global .u32 a[1 << 40];", "line 4: `a` is larger than 1 TiB"),
        (".global .u32 a = 1 / 0;", "line 4: `/` has no value for these operands"),
        (".global .align 3 .u32 a;", "line 4: 3 is no alignment: it must be a power of two"),
        ("\n/* open", "line 5: this comment is never closed"),
        ("\u{1b}", "line 4: expected a declaration, found `\\u{1b}`"),
    ];
    for (body, expected) in cases {
        assert_eq!(error(body), expected);
    }
    assert_eq!(error(&format!(".entry k() {}", "{".repeat(100_000))), "line 4: this is nested more than 128 deep");
    assert_eq!(
        parse("").unwrap_err().to_string(),
        "line 1: expected `.version`, with which PTX starts, found the end of the file"
    );
}

#[test]
fn a_conversion_has_the_modifiers_that_its_types_allow() {
    let text = |mnemonic| format!(".entry k() {{ .reg .b64 %a; {mnemonic} %a, %a; }}");
    let refused = [
        ("cvt.f16.s16", "rounds by one of `.rn`,"),
        ("cvt.f32.f64", "rounds by one of `.rn`,"),
        ("cvt.rn.s32.f32", "rounds by one of `.rni`,"),
        ("cvt.rn.f32.f32", "rounds by one of `.rni`,"),
        ("cvt.rn.f64.f32", "takes no rounding modifier"),
        ("cvt.rzi.s32.s64", "takes no rounding modifier"),
        ("cvt.rn.ftz.f16.f64", "takes no `.ftz`"),
        ("cvt.sat.s32.u16", "takes no `.sat`"),
    ];
    for (mnemonic, cause) in refused {
        assert!(error(&text(mnemonic)).starts_with(&format!("line 4: this `{mnemonic}` {cause}")), "{mnemonic}");
    }
    for mnemonic in ["cvt.sat.s32.u32", "cvt.sat.u64.s8", "cvt.rn.f32.bf16", "cvt.f16.bf16", "cvt.rni.f16.f16"] {
        parse(&format!(".version 8.0\n.target sm_90\n{}", text(mnemonic))).unwrap();
    }
}
