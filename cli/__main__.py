from runclerk.cli.main import main

main()
