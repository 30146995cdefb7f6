use super::*;

const MODULE: &str = "
    .version 8.0
    .target sm_80
    .address_size 64
    .global .u32 counter;
    .global .u32 other;
    .global .u64 pointer = generic(other);
    .const .u32 unused;
    .const .u32 table[4] = {1, 2, 3, 4};
    .global .b8 $str[2] = {33};
    .func leaf() { ret; }
    .func count() { red.global.add.u32 [counter], 1; ret; }
    .entry alone() { .reg .u64 %a; mov.u64 %a, $str; call leaf; ret; }
    .entry counts() { call count; ret; }
    .entry follows() { .reg .u64 %a; ld.global.u64 %a, [pointer]; ret; }
    .entry reads() { .reg .u32 %a; ld.const.u32 %a, [table+4]; ret; }
";

fn part(split: &Split, part: Part<'_>) -> Option<SiteTable> {
    split.instrument(part, &Options::default()).unwrap().map(|checked| checked.table)
}

/// The kernels of the rest, and the variables that the image keeps.
fn division(more: &str, runs_its_ptx: bool) -> [String; 2] {
    let split = Split::new(&format!("{MODULE}{more}"), runs_its_ptx).unwrap();
    let rest = Vec::from_iter(part(&split, Part::Rest).unwrap().kernels.into_iter().map(|kernel| kernel.name));
    for kernel in split.whole.module().functions().filter(|function| function.is_kernel) {
        assert_eq!(part(&split, Part::Kernel(&kernel.name)).is_none(), rest.iter().any(|it| kernel.name == it));
    }
    assert!(split.has_separable_kernel());
    let members = Vec::from_iter((0..split.rest().len()).filter(|&item| split.rest()[item]));
    let alone = split.whole.keeping(&split.whole.reached(&members)).to_string();
    assert!(!Split::new(&alone, runs_its_ptx).unwrap().has_separable_kernel());
    let variables = Vec::from_iter(part(&split, Part::Variables).unwrap().symbols.into_iter().map(|it| it.name));
    [rest.join(" "), variables.join(" ")]
}

#[test]
fn the_image_keeps_the_variables_that_no_kernel_of_the_rest_can_reach() {
    let all = "counter other pointer unused table";
    let cases = [
        ("", ["", all]),
        (".entry k() { .reg .u64 %a; mov.u64 %a, leaf; ret; }", ["k", all]),
        (
            ".entry k() { .reg .u64 %a; t: .callprototype _ (); call %a, (), t; call count; ret; }",
            ["counts k", "other pointer unused table"],
        ),
        (".global .u64 both[2] = {leaf, generic(other)};", ["follows", "counter unused table"]),
        (".global .u64 text = generic($str); .entry k() { .reg .u64 %a; mov.u64 %a, text; ret; }", ["k", all]),
        (".global .u64 __unnamed_1 = leaf; .entry k() { .reg .u64 %a; mov.u64 %a, __unnamed_1; ret; }", ["k", all]),
        (".global .u64 __unnamed_1 = $str; .entry k() { .reg .u64 %a; mov.u64 %a, __unnamed_1; ret; }", ["", all]),
        (".global .u64 __unnamed_1 = counter;", ["counts", "other pointer unused table"]),
        (".entry k() { .global .u32 own; st.global.u32 [own], 1; ret; }", ["k", all]),
        (".entry k() { prefetch.const.tensormap [table]; ret; }", ["reads k", "counter other pointer"]),
        (
            ".entry k(.param .u64 p) { .reg .u64 %a, %b; mov.u64 %a, counter; mov.u64 %b, other; sub.s64 %a, %a, %b;
                ld.param.u64 %b, [p]; st.u64 [%b], %a; ret; }",
            ["counts follows k", "unused table"],
        ),
        (".entry k() { .reg .u32 %a; ld.global.u32 %a, [other]; st.global.u32 [counter], %a; ret; }", ["", all]),
    ];
    cases.into_iter().for_each(|(more, expected)| assert_eq!(division(more, true), expected, "{more}"));
    assert_eq!(division("", false), ["counts follows reads", ""]);
}

#[test]
fn a_kernel_imports_what_it_reaches_and_the_whole_constant_bank() {
    let more = ".entry unnamed() { .reg .u32 %a; ld.const.u32 %a, [%a]; ret; }";
    let split = Split::new(&format!("{MODULE}{more}"), true).unwrap();
    let places = [("counter", 8, 4), ("other", 12, 4), ("pointer", 16, 8), ("unused", 100, 4), ("table", 104, 16)];
    let find = |symbol: &str| places.iter().find(|it| it.0 == symbol).map(|it| (it.1, it.2)).ok_or(());
    let words = |kernel| part(&split, Part::Kernel(kernel)).unwrap().imports.resolve(find).unwrap();
    let expected: [&[u64]; 4] = [&[], &[0, 0, 8], &[0, 0, 12, 16], &[100, 20, 100, 104]];
    assert_eq!(["alone", "counts", "follows", "reads"].map(words), expected);
    assert_eq!(words("unnamed"), words("reads"));
    assert!(part(&split, Part::Kernel("leaf")).or(part(&split, Part::Kernel("absent"))).is_none());
}
