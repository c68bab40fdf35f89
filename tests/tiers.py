"""Which command runs each of pytest's tests: `./dev test`, `./dev check` or `./dev soak`.

A pattern is the start of a test's id, without the leading `tests/`. `check` has every test that no
pattern names, so a new test is never left out.
"""

PATTERNS = {
    # The release's pins, the checks of the source and the docs, and one case of each client.
    "test": [
        "release/",
        "system/test_tiers.py",
        "system/test_layers.py",
        "system/test_manual.py::test_links_",
        "system/test_manual.py::test_the_readme_",
        "system/test_manual.py::test_the_table_of_options_",
        "system/test_explanations.py::test_the_page_of_errors_",
        "system/test_inspection.py::test_doctor_on_a_healthy_machine",
        "system/test_rdma_core.py::test_we_export_",
        "system/test_rdma_core.py::test_nothing_but_libc_",
        "system/test_rdma_core.py::test_python_suite[direct]",
        "system/test_verbs_tools.py::test_the_device_is_listed[direct]",
        "system/test_verbs_tools.py::test_pingpong[direct-rc_pingpong -c]",
        "system/test_verbs_tools.py::test_conda_pingpong[wire]",
        "system/test_verbs_tools.py::test_perftest[direct-send_lat ]",
        "system/test_verbs_tools.py::test_perftest[wire-write_bw ]",
        "system/test_verbs_tools.py::test_qperf[direct--cm1 rc_lat]",
        "system/test_verbs_tools.py::test_every_byte_arrives[wire-bytes=",
        "system/test_middleware.py::test_librdmacm_example[direct-",
        "system/test_middleware.py::test_mckey[wire]",
        "system/test_middleware.py::test_fio[direct-write]",
        "system/test_middleware.py::test_ucx[direct-debian-rc_verbs,ud_verbs]",
        "system/test_middleware.py::test_libfabric[direct-verbs -e msg]",
        "system/test_middleware.py::test_netpipe_integrity[direct]",
        "system/test_middleware.py::test_mpi_collectives_on_one_host[direct]",
        "system/test_middleware.py::test_gloo_all_reduce[direct]",
        "system/test_cluster.py::test_an_all_reduce_on_four_hosts_",
        "system/test_discovery.py::test_the_usual_tools_",
        "system/test_iwarp.py::test_perftest[wire-send_lat]",
        "system/test_map_memory.py::test_perftest[write_lat]",
        "system/test_zerocopy.py::test_examples[direct]",
    ],
    "soak": [
        "system/test_built_clients.py",
        "system/test_portable.py",
        "system/test_explanations.py::test_mistake[direct-cm-unanswered-disconnect]",
        "system/test_explanations.py::test_mistake[wire-cm-unanswered-disconnect]",
        "system/test_zerocopy.py::test_examples_on_the_kernels_adapter_alone[siw]",
        "system/test_zerocopy.py::test_the_suite_on_the_kernels_adapter",
        "system/test_python.py::test_pip_",
    ],
}
TIERS = ["test", "check", "soak"]


def matches(test_id: str, pattern: str) -> bool:
    return test_id.startswith(f"tests/{pattern}")


def tiers_of(test_id: str) -> set[str]:
    named = {tier for tier, patterns in PATTERNS.items()
             if any(matches(test_id, pattern) for pattern in patterns)}
    return named or {"check"}
