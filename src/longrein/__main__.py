from longrein.cli.main import main

main()
