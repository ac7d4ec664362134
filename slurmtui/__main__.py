from slurmtui.cli.main import main

main()
