use gantry_ir::PrintOptions;

use crate::{parse, print, samples};

#[test]
fn samples_print_as_expected() {
    for (path, text) in samples() {
        let ir = parse(&text).unwrap();
        let debug_info = path.ends_with("locations.mlir");
        let printed = ir.print_to_string(ir.module(), PrintOptions { debug_info, generic: false });
        expect_test::expect_file![path.with_extension("out")].assert_eq(&printed);
    }
}

#[test]
fn every_printed_form_reads_back_as_the_same_module() {
    for (path, text) in samples() {
        let ir = parse(&text).unwrap();
        for (generic, debug_info) in [(false, false), (false, true), (true, true)] {
            let again = parse(ir.print_to_vec(ir.module(), PrintOptions { generic, debug_info })).unwrap();
            assert_eq!(print(&again), print(&ir), "{path:?}");
        }
    }
}

#[test]
fn respacing_a_dialect_s_text_never_moves_its_closing_bracket() {
    for value in ["#tf_type.version<a >= 1>", "#tf_type.version<a = 1- >", "!quant.uniform<i8 >= f32>"] {
        let printed = print(&parse(format!("\"a.b\"() {{value = {value}}} : () -> ()")).unwrap());
        assert!(printed.contains(value), "{printed}");
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    for (path, text) in samples() {
        let clean = print(&parse(&text).unwrap());
        let variants = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{FEFF}{text}"),
            text.replace("\n  ", "\n\t"),
            text.trim_end().to_owned(),
        ];
        for variant in variants {
            assert_eq!(print(&parse(variant).unwrap()), clean, "{path:?}");
        }
    }
}

#[test]
fn large_constants_and_strings_print_alike_to_memory_and_to_a_sink() {
    let (hex, words) = ("0123".repeat(40_000), "some \\22words\\22 ".repeat(10_000) + &"x".repeat(100_000));
    let constant = format!("dense<\"0x{hex}\"> : tensor<80000xi8>");
    let attributes = format!("a.a = {constant}, a.b = \"{words}\", a.c = tensor<f32, {constant}>, a.d = {constant}");
    let text = format!("module attributes {{{attributes}}} {{\n}}\n");
    let (ir, mut sunk) = (parse(&text).unwrap(), Vec::new());
    ir.print(ir.module(), PrintOptions::default(), &mut sunk).unwrap();
    assert!(print(&ir) == text && sunk == text.as_bytes());
}

#[test]
fn a_large_constant_has_one_form_however_it_is_written() {
    let listed = (0..101).map(|value| value.to_string()).collect::<Vec<_>>().join(", ");
    let hex: String = (0..101).map(|value| format!("{value:02x}")).collect();
    let module = |literal: &str| {
        print(&parse(format!("module attributes {{a.b = dense<{literal}> : tensor<101xi8>}} {{}}")).unwrap())
    };
    assert!(module(&format!("[{listed}]")).contains(&format!("\"0x{}\"", hex.to_uppercase())));
    assert_eq!(module(&format!("\"0x{hex}\"")), module(&format!("[{listed}]")));
    assert!(module(&format!("\"0x{}\"", "07".repeat(101))).contains("dense<7>"));
}
