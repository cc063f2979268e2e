from logsidecar.cli import main

main(prog_name="logsidecar")
