from queuety.running.runner import main

main()
