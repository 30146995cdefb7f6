//! No suppression file crashes its parser.

use ptxsan_host_rt::Suppressions;
use ptxsan_test_toolkit::{Mutation, fuzz};

#[test]
fn mutated_suppressions_are_refused_or_read_back_the_same() {
    let sample = "\u{feff}# café\r\nleak:^ns::pick$ # known\n\n*:{lambda#1}\nout-of-bounds: lib/dür/*.cuh\n\0";
    for mutation in [Mutation::Text, Mutation::Binary] {
        fuzz(&[sample], mutation, 3000, |bytes| match Suppressions::parse(&String::from_utf8_lossy(bytes)) {
            Ok(read) => {
                let again = Suppressions::parse(&read.rules().collect::<Vec<_>>().join("\n")).unwrap();
                assert!(again.rules().eq(read.rules()));
                true
            }
            Err(error) => {
                assert!(error.to_string().starts_with("line ") && !error.to_string().contains(char::is_control));
                false
            }
        });
    }
}

#[test]
fn mutated_xml_is_read_or_refused_with_a_line() {
    let sample = "<?xml version=\"1.0\"?><ComputeSanitizerOutput><!-- é --><record><kind>Api</kind><what><api>cu(da)?.*</api>\
                  <result>2</result></what><hostStack><frame><func>f&lt;int&gt;</func></frame><frame/></hostStack></record>\
                  </ComputeSanitizerOutput>";
    for mutation in [Mutation::Text, Mutation::Binary] {
        fuzz(&[sample], mutation, 3000, |bytes| {
            let refusal = Suppressions::parse(&String::from_utf8_lossy(bytes)).err().map(|error| error.to_string());
            assert!(refusal.iter().all(|text| text.starts_with("line ") && !text.contains(char::is_control)));
            refusal.is_none()
        });
    }
}
