"""The web console, its JSON API, and the HTML report that is made from the same views."""
