from floodmark.cli import main

main()
