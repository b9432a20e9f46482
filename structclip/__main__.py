from structclip.cli.main import main

main()
