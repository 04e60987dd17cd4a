//! Tricky cases for the FileCheck matcher. LLVM 22's FileCheck gives the same verdict on each.

use libtest_mimic::Trial;

use super::Expect::{self, Fail, Pass};
use super::trial;
use crate::filecheck::{self, Options};

/// Each case is a name, the directives, the input, and the expected verdict.
const CASES: &[(&str, &str, &str, Expect)] = &[
    ("in order", "CHECK: a\nCHECK: b", "a\nx\nb\n", Pass),
    ("out of order", "CHECK: b\nCHECK: a", "a\nb\n", Fail("test:2: CHECK: a\nno match")),
    ("two on one line", "CHECK: a\nCHECK: b", "a b\n", Pass),
    ("text is not reused", "CHECK: ab\nCHECK: b", "ab\n", Fail("no match")),
    ("text is not a regex", "CHECK: a.c", "abc\n", Fail("no match")),
    ("case matters", "CHECK: a", "A\n", Fail("no match")),
    ("failure marks the scan position", "CHECK: b\nCHECK: z", "a\nb\nc\n", Fail(">    2 | b\n     3 | c")),
    ("empty input", "CHECK-NOT: a", "", Fail("is empty")),
    ("empty pattern", "CHECK: ", "a\n", Fail("pattern is empty")),
    ("spaces fold in the input", "CHECK: a b", "a \t b\n", Pass),
    ("spaces fold in the pattern", "CHECK: a \t b  ", "a b\n", Pass),
    ("spaces fold in a regex", "CHECK: {{a   b}}", "a b\n", Pass),
    ("a space is still needed", "CHECK: a b", "ab\n", Fail("no match")),
    ("a space is no line break", "CHECK: a b", "a\nb\n", Fail("no match")),
    ("crlf", "CHECK: a{{$}}\r\nCHECK-EMPTY:\r\nCHECK-NEXT: b\r\n", "a\r\n\r\nb\r\n", Pass),
    ("beyond ascii", "CHECK: [[X:.*]]×[[X]] →", "é×é →\n", Pass),
    ("prefix inside a word", "CHECK: a\nXCHECK: z\nMY-CHECK: z", "a\n", Pass),
    ("comments hide directives", "COM: CHECK: z\nRUN: CHECK: z\nCHECK: a", "a\n", Pass),
    ("one directive a line", "CHECK: a CHECK: b", "a b\n", Fail("no match")),
    ("directive after code", "x: f32 // CHECK: z", "a\n", Fail("no match")),
    ("next", "CHECK: a\nCHECK-NEXT: b", "a x\ny b\n", Pass),
    ("next too far", "CHECK: a\nCHECK-NEXT: b", "a\n\nb\n", Fail("not on the next line")),
    ("next takes the first match", "CHECK: a\nCHECK-NEXT: b", "a b\nb\n", Fail("not on the next line")),
    ("next does not retry the check before", "CHECK: a\nCHECK-NEXT: b", "a\na\nb\n", Fail("not on the next line")),
    ("next first", "CHECK-NEXT: a", "\na\n", Fail("no earlier match")),
    ("next after only a dag", "CHECK-DAG: a\nCHECK-NEXT: b", "a\nb\n", Fail("no earlier match")),
    ("next follows the last dag match", "CHECK: s\nCHECK-DAG: b\nCHECK-DAG: a\nCHECK-NEXT: c", "s\na\nb\nc\n", Pass),
    ("same", "CHECK: a\nCHECK-SAME: b", "a b\n", Pass),
    ("same on a later line", "CHECK: a\nCHECK-SAME: b", "a\nb\n", Fail("not on the same line")),
    ("empty lines", "CHECK: a\nCHECK-EMPTY:\nCHECK-EMPTY:\nCHECK-NEXT: b", "a x\n\n\nb\n", Pass),
    ("empty too far", "CHECK: a\nCHECK-EMPTY:\n", "a\nb\n\n", Fail("not on the next line")),
    ("a space is not empty", "CHECK: a\nCHECK-EMPTY:\n", "a\n \nb", Fail("no match")),
    ("empty at the end", "CHECK: a\nCHECK-EMPTY:\n", "a\n", Pass),
    ("empty with a pattern", "CHECK: a\nCHECK-EMPTY: b", "a\n\n", Fail("takes no pattern")),
    ("count", "CHECK-COUNT-3: a\nCHECK-NEXT: b", "a a\na\nb\n", Pass),
    ("count too few", "CHECK-COUNT-3: a", "a\na\n", Fail("found 2 of 3")),
    ("count allows more", "CHECK-COUNT-2: a", "a\na\na\n", Pass),
    ("count closed by not", "CHECK-COUNT-2: a\nCHECK-NOT: a", "a\na\na\n", Fail("forbidden")),
    ("not ends at a count's first match", "CHECK-NOT: x\nCHECK-COUNT-2: a", "a x a\n", Pass),
    ("not between", "CHECK: a\nCHECK-NOT: x\nCHECK: b", "a x b\n", Fail("forbidden")),
    ("not outside", "CHECK: a\nCHECK-NOT: x\nCHECK: b", "x a b x\n", Pass),
    ("not at the start", "CHECK-NOT: x\nCHECK: a", "x a\n", Fail("forbidden")),
    ("not at the end", "CHECK: a\nCHECK-NOT: y\nCHECK-NOT: x", "a\nx\n", Fail("test:3: CHECK-NOT: x")),
    ("not overlapping a match", "CHECK-NOT: ab\nCHECK: b", "ab\n", Pass),
    ("not before next", "CHECK: a\nCHECK-NOT: x\nCHECK-NEXT: b", "a\nx b\n", Fail("forbidden")),
    ("not sees the next definition", "CHECK-NOT: [[X]]\nCHECK: def [[X:.]]", "q\ndef q\n", Fail("forbidden")),
    ("not with an undefined variable", "CHECK-NOT: [[X]]", "a\n", Fail("undefined variable `X`")),
    ("dag in any order", "CHECK-DAG: b\nCHECK-DAG: a", "a\nb\n", Pass),
    ("equal dags need two matches", "CHECK-DAG: a\nCHECK-DAG: a", "a\n", Fail("no match")),
    ("equal dags find two matches", "CHECK-DAG: a\nCHECK-DAG: a", "aa\n", Pass),
    ("dags do not overlap", "CHECK-DAG: ab\nCHECK-DAG: bc", "abc\n", Fail("no match")),
    ("dags do not backtrack", "CHECK-DAG: a{{.}}\nCHECK-DAG: ab", "ab ac\n", Fail("no match")),
    (
        "dag skips several taken matches",
        "CHECK-DAG: a2\nCHECK-DAG: a1\nCHECK-DAG: a{{.}}\nCHECK-NOT: a",
        "a1 a2 a3\n",
        Pass,
    ),
    ("dag stays after the check before", "CHECK: s\nCHECK-DAG: a", "a s\n", Fail("no match")),
    ("check follows every dag", "CHECK-DAG: b\nCHECK-DAG: a\nCHECK: c", "a c b\n", Fail("no match")),
    ("not orders dag groups", "CHECK-DAG: b\nCHECK-NOT: x\nCHECK-DAG: a", "a b\n", Fail("no match")),
    ("not between dag groups", "CHECK-DAG: a\nCHECK-NOT: x\nCHECK-DAG: b", "a x b\n", Fail("forbidden")),
    ("not inside a dag group", "CHECK-DAG: a\nCHECK-NOT: x\nCHECK-DAG: c\nCHECK-DAG: b", "a b x c\n", Pass),
    (
        "dag variables",
        "CHECK-DAG: [[A:r.]] = 1\nCHECK-DAG: [[B:r.]] = 2\nCHECK: [[A]]+[[B]]",
        "r0 = 2\nr1 = 1\nr1+r0\n",
        Pass,
    ),
    ("labels", "CHECK-LABEL: f\nCHECK-NEXT: a\nCHECK-LABEL: g\nCHECK-SAME: b", "f\na\ng b\n", Pass),
    ("label bounds a check", "CHECK-LABEL: f\nCHECK: b\nCHECK-LABEL: g", "f\ng\nb\ng\n", Fail("test:2:")),
    ("label bounds a not", "CHECK-LABEL: f\nCHECK-NOT: b\nCHECK-LABEL: g", "f\ng\nb\n", Pass),
    ("not after the last label", "CHECK-LABEL: f\nCHECK-NOT: b", "f\nb\n", Fail("forbidden")),
    ("check consumes the label", "CHECK: g\nCHECK-LABEL: g", "g\ng\n", Fail("test:2:")),
    ("label with a regex", "CHECK-LABEL: f{{[0-9]}}", "f1\n", Pass),
    ("label with a variable", "CHECK-LABEL: [[X:f]]", "f\n", Fail("cannot define or use")),
    ("variables outlive labels", "CHECK: [[X:a.]]\nCHECK-LABEL: g\nCHECK: [[X]]", "a1 g a1\n", Pass),
    ("alternatives are grouped", "CHECK: a{{b|c}}d", "ab cd\n", Fail("no match")),
    ("longest alternative wins", "CHECK: {{a|ab}}\nCHECK-SAME: b", "ab\n", Fail("no match")),
    ("longest alternative is captured", "CHECK: [[X:a|ab]]\nCHECK-NEXT: [[X]];", "ab\nab;\n", Pass),
    ("dot stops at a line break", "CHECK: a{{.*}}b", "a\nb\n", Fail("no match")),
    ("negated set stops at a line break", "CHECK: a{{[^x]*}}b", "a\nb\n", Fail("no match")),
    ("space class crosses a line break", "CHECK: a{{[[:space:]]+}}b", "a\n b\n", Pass),
    ("posix classes", "CHECK: [[X:[[:alpha:]_][[:digit:]]+]] [[X]]", "v12 v12\n", Pass),
    ("anchors", "CHECK: {{^}}a{{$}}\nCHECK-NEXT: z", "ba\nab\na\nz\n", Pass),
    ("caret matches where the scan stands", "CHECK: a\nCHECK-SAME: {{^}}b", "ab\n", Pass),
    ("indentation is kept", "CHECK: {{^}}a", "  a\n", Fail("no match")),
    ("backslash in a set is literal", "CHECK: {{a[\\.]b}}", "a\\b\n", Pass),
    ("odd set members", "CHECK: {{^[][&&~-]+$}}", "[]&~-\n", Pass),
    ("escaped punctuation", "CHECK: {{\\<\\(a\\)\\>}}", "<(a)>\n", Pass),
    ("literal braces", "CHECK: {{{a}b}} {{[{][{]}}", "{a}b {{\n", Pass),
    ("bounds", "CHECK: {{^(a{2,3})$}}", "a\naaaa\n", Fail("no match")),
    ("bound against the closing braces", "CHECK: {{a{2}}}", "aa\n", Fail("invalid regex")),
    ("lazy repetition", "CHECK: {{a*?}}", "a\n", Fail("nothing to repeat")),
    ("unbalanced regex", "CHECK: {{(a}}", "(a\n", Fail("invalid regex")),
    ("unclosed regex", "CHECK: {{a", "{{a\n", Fail("not closed")),
    ("empty regex", "CHECK: a{{}}", "a\n", Fail("regex is empty")),
    ("variable", "CHECK: [[X:%[0-9]+]] =\nCHECK: use [[X]]", "%1 =\nuse %1\n", Pass),
    ("variable differs", "CHECK: [[X:%[0-9]+]] =\nCHECK: use [[X]]", "%1 =\nuse %2\n", Fail("with X = `%1`")),
    ("variable is literal", "CHECK: [[X:a.c]]\nCHECK: [[X]]", "a.c\nabc\n", Fail("no match")),
    ("variable is redefined", "CHECK: a[[X:.]]\nCHECK: b[[X:.]]\nCHECK: c[[X]]", "a1 b2 c1\n", Fail("no match")),
    ("use before redefinition", "CHECK: a[[X:.]]\nCHECK: [[X]] [[X:.]] [[X]]", "a1\n1 2 2\n", Pass),
    ("groups do not shift definitions", "CHECK: {{(a)(b)}}[[X:(c)d]][[Y:e]]\nCHECK: [[Y]][[X]]", "abcde ecd\n", Pass),
    ("use on the defining line", "CHECK: add [[X:r[0-9]]], [[X]]\nCHECK-NEXT: z", "add r1, r2\nadd r3, r3\nz\n", Pass),
    ("use on the defining line differs", "CHECK: add [[X:r[0-9]]], [[X]]", "add r1, r2\n", Fail("no match")),
    ("use on the defining line backtracks", "CHECK: <[[X:.+]][[X]]>", "<abab>\n", Pass),
    ("use on the defining line starts later", "CHECK: [[X:[0-9]+]]=[[X]];", "12=2;\n", Pass),
    ("earlier definitions are greedy", "CHECK: [[X:a*]][[Y:a*]];\nCHECK: <[[Y]]>", "aaa; <>\n", Pass),
    ("variable in brackets", "CHECK: [[I:i.]]\nCHECK: a[[[I]]]", "i0 a[i0]\n", Pass),
    ("undefined variable", "CHECK: [[X]]", "[[X]]\n", Fail("undefined variable `X`")),
    ("bad variable name", "CHECK: [[1, 2]]", "[[1, 2]]\n", Fail("not a variable name")),
    ("unclosed variable", "CHECK: [[X:a", "a\n", Fail("not closed")),
    ("no directives", "a", "a\n", Fail("`CHECK` has no directives")),
];

/// Each case is a name, FileCheck's options, the directives, the input, and the expected verdict.
const CASES_WITH_OPTIONS: &[(&str, &str, &str, &str, Expect)] = &[
    ("other prefix", "--check-prefix A", "A: a\nCHECK: z", "a\n", Pass),
    ("prefixes interleave", "--check-prefixes=A,B", "A: a\nB-NEXT: b\nA-NEXT: c", "a\nb\nc\n", Pass),
    ("prefix extends a prefix", "--check-prefixes=A,A-B", "A: a\nA-B-NEXT: b", "a\nb\n", Pass),
    ("prefix without directives", "--check-prefixes=A,B", "A: a", "a\n", Fail("`B` has no directives")),
    ("implicit not before", "--implicit-check-not=x", "CHECK: a", "x a\n", Fail("forbidden")),
    ("implicit not between", "--implicit-check-not=x", "CHECK: a\nCHECK: b", "a x b\n", Fail("forbidden")),
    ("implicit not after a label", "--implicit-check-not={{x|y}}", "CHECK-LABEL: a", "a x\n", Fail("forbidden")),
    ("implicit not spares matches", "--implicit-check-not=x", "CHECK: x1\nCHECK: x2", "x1 x2\n", Pass),
    ("implicit not before dags", "--implicit-check-not=x", "CHECK-DAG: a", "x a\n", Fail("forbidden")),
    ("implicit not ignores text after dags", "--implicit-check-not=x", "CHECK-DAG: a", "a x\n", Pass),
];

pub fn trials() -> Vec<Trial> {
    let plain = CASES.iter().map(|&(name, directives, input, expect)| (name, "", directives, input, expect));
    let cases = plain.chain(CASES_WITH_OPTIONS.iter().copied());
    cases
        .map(|(name, flags, directives, input, expect)| {
            trial("filecheck", name, move || {
                let options = Options::parse(&flags.split_whitespace().collect::<Vec<_>>())?;
                expect.compare(filecheck::check(directives, &options, 0, input))
            })
        })
        .collect()
}
