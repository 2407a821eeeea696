//! The HTML page stands alone, and users' text stays text.

use crate::gate::{ONE_OPEN_ROUND, relay};
use crate::program::{run, run_with};
use crate::servers::Scripted;

#[test]
#[ignore = "needs socat"]
fn saved_results_make_one_page_that_loads_nothing() {
    let server = Scripted::with_delay(0);
    let http =
        run(&format!("http {}?a&lt -n 5 --json out.json --html out.html", server.url)).succeeded();
    let command = format!("{} # <script>|", relay(&server));
    let args = format!("gate -c 1 {ONE_OPEN_ROUND} --json out.json --base {}", server.url);
    let gate = run_with(&args, &["--candidate-command", &command]).inconclusive();
    assert!(gate.file("vestibule-gate.md").unwrap().contains(r"\<script\>\|"));

    let both =
        run(&format!("report {} {}", http.path("out.json"), gate.path("out.json"))).succeeded();
    let page = both.file("vestibule-report.html").unwrap();
    let count = |text| page.matches(text).count();
    assert_eq!([count("<section"), count("<table"), count("<svg"), count("<dl>")], [2, 3, 3, 2]);
    assert!(["?a&amp;lt", "&lt;script&gt;", "Linux "].iter().all(|text| page.contains(text)));
    assert_eq!(["<script", "src=", "<link", "url(", "href=\"h"].map(count), [0; 5]);

    let table = |page: &str| page.split("table>").nth(1).unwrap().to_owned();
    assert_eq!(table(&page), table(&http.file("out.html").unwrap()));
}
