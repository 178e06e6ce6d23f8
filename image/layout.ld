/* The kernel maps code in blocks of 64 KiB and more, so code that never runs is resident wherever it lies among code
   that does. This moves it apart, by the crate or module in each function's name. The first match counts, what matches
   nothing stays in .text, and a wrong guess costs only memory. */
SECTIONS {
  /* Every command runs these. */
  .text.start : {
    *(.text.*clap_builder* .text.*podfit3cli4main* .text.*podfit4main* .text.*podfit*agent*)
  }
  /* The agent does not run these. */
  .text.server : {
    *(.text.*podfit*model* .text.*podfit*plan* .text.*podfit*recommend* .text.*podfit*sizing* .text.*podfit*patch*)
    *(.text.*podfit*index* .text.*podfit*usage* .text.*podfit*controller* .text.*podfit*webhook* .text.*podfit*agent_api*)
    *(.text.*podfit*serve* .text.*podfit*cluster* .text.*podfit*chargeback* .text.*podfit3tls* .text.*podfit..tls*)
    *(.text.*podfit*by_name* .text.*podfit*resources* .text.*podfit*reason* .text.*podfit*quantity*)
    *(.text.*podfit3api[0-9]* .text.*podfit..api..* .text.*podfit*metrics* .text.*podfit*census*)
    *(.text.*axum* .text.*matchit* .text.*prometheus_client* .text.*postcard* .text.*tower..buffer* .text.*jiff*)
    *(.text.*x509_parser* .text.*asn1_rs* .text.*der_parser* .text.*rcgen* .text.*yasna* .text.*rustls*server*)
    *(.text.*kube_core* .text.*kube_runtime* .text.*kube_client6client* .text.*kube_client..client*)
    *(.text.*slice4sort* .text.*FuturesUnordered* .text.*SerializeStruct* .text.*FlattenCompat*)
  }
  /* Only for a kubeconfig, which a pod does not have. */
  .text.kubeconfig : {
    *(.text.*serde_saphyr* .text.*granit_parser* .text.*kube_client*)
  }
  /* Only for other commands, a kubeconfig's credential plugin, or a backtrace. */
  .text.commands : {
    *(.text.*podfit3cli* .text.*podfit..cli* .text.*schemars* .text.*k8s_openapi* .text.*clap_complete*)
    *(.text.*indicatif* .text.*console* .text.*csv* .text.*encoding_rs* .text.*miniz_oxide* .text.*flate2*)
    *(.text.*annotate_snippets* .text.*jsonpath_rust* .text.*pest* .text.*regex* .text.*aho_corasick*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
  }
}
INSERT AFTER .text;
