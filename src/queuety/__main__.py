from queuety.cli import main

main()
