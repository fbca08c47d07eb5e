# The R side of a session: load one script, then call its functions as simstudy asks.
# It needs only base R. Its own names are out of the script's sight, and the script's out of its.
local(envir = new.env(parent = baseenv()), {
  connection <- socketConnection(
    "127.0.0.1", as.integer(Sys.getenv("SIMSTUDY_PORT")),
    blocking = TRUE, open = "r+b", timeout = 30 * 24 * 3600
  )
  writeBin(charToRaw(Sys.getenv("SIMSTUDY_TOKEN")), connection)
  Sys.unsetenv(c("SIMSTUDY_PORT", "SIMSTUDY_TOKEN"))

  encoded <- function(x) serialize(x, NULL, xdr = FALSE, version = 2)

  # Values ----------------------------------------------------------------------------------------

  readable <- c("names", "dim", "dimnames", "levels", "class", "row.names")

  # `x` as vectors and lists with `readable` attributes. Any other object becomes "<its class>".
  plain <- function(x) {
    given <- attributes(x)
    x <- switch(typeof(x),
      "NULL" = , logical = , integer = , double = x,
      character = enc2utf8(x),
      list = , pairlist = lapply(unclass(x), plain),
      return(sprintf("<%s>", class(x)[1]))
    )
    if (!is.null(given)) attributes(x) <- given[names(given) %in% readable]
    x
  }

  # A generator's data: as Python can read them, as they are if that differs, and their truth.
  packed <- function(x) {
    if (is.null(x)) return(NULL)
    if (is.character(x) && length(x) == 1 && is.null(attributes(x))) return(plain(x)) # a model
    true <- attr(x, "true", exact = TRUE)
    if (!is.null(true)) attr(x, "true") <- NULL
    simple <- plain(x)
    list(encoded(simple), if (!identical(simple, x)) encoded(x), plain(true))
  }

  # Files -----------------------------------------------------------------------------------------

  folders <- character() # in which a sourced file is looked for, after the working folder
  copies <- character() # of the scripts as they were when the run began, by their own paths
  sourced <- character()
  opened <- character() # modes, named by path
  home <- NULL

  is_path <- function(x) is.character(x) && length(x) == 1 && nzchar(x) && !grepl("://", x)

  absolute <- function(path, from = getwd()) {
    path <- path.expand(path)
    if (grepl("^([/\\\\]|[A-Za-z]:)", path)) path else file.path(from, path)
  }

  # R's own folders, spelt with either slash. Packages read their files often, so this is quick.
  not_users <- character()
  is_users <- function(path) !any(startsWith(path, not_users), na.rm = TRUE)

  find_not_users <- function() {
    others <- c(.libPaths(), R.home(), tempdir())
    others <- c(outer(c(others, chartr("\\", "/", others)), c("/", "\\"), paste0))
    not_users <<- union(not_users, others)
  }

  located <- function(path) {
    if (!is_path(path)) return(path)
    places <- absolute(path, c(getwd(), folders))
    found <- places[places %in% names(copies) | file.exists(places)]
    if (!length(found)) return(path)
    find_not_users()
    if (is_users(found[1])) sourced <<- union(sourced, found[1])
    found[1]
  }

  noted <- function(path, mode) {
    if (!is.character(path) || !is_users(path) || !is_path(path) || path == "stdin") return(path)
    whole <- absolute(path)
    if (whole %in% names(copies) && !grepl("[wa]", mode)) return(copies[[whole]])
    find_not_users() # the script may have added a library
    if (is_users(whole)) opened <<- c(opened, structure(mode, names = whole))
    path
  }

  # Have a function of base R run `step` first, whichever package calls it.
  prepend <- function(name, step) {
    changed <- get(name, baseenv())
    body(changed) <- call("{", step, body(changed))
    unlockBinding(name, baseenv())
    assign(name, changed, baseenv())
    lockBinding(name, baseenv())
  }

  close_others <- function() {
    while (sink.number()) sink()
    sink(type = "message")
    for (other in setdiff(getAllConnections(), c(0:2, connection))) close(getConnection(other))
  }

  # Loading ---------------------------------------------------------------------------------------

  load_script <- function(texts, folder) {
    sourced <<- main <- names(texts)[1]
    folders <<- c(folder, dirname(main))
    copies <<- vapply(texts, function(text) {
      writeBin(charToRaw(text), copy <- tempfile(fileext = ".R"))
      copy
    }, "")
    for (name in c("source", "sys.source")) {
      prepend(name, bquote(if (!missing(file)) file <- .(located)(file)))
    }
    # Through these two, base R opens nearly every file that it reads or writes.
    for (name in c("file", "gzfile")) {
      prepend(name, bquote(if (!missing(description)) description <- .(noted)(description, open)))
    }
    prepend("closeAllConnections", bquote(return(invisible(.(close_others)()))))
    set.seed(1) # what the script draws as it loads is then the same in every worker
    suppressPackageStartupMessages(source(main))
    home <<- getwd()
    NULL
  }

  # The top-level statements of a file, without comments or layout, named by what they define.
  statements_in <- function(path) {
    parsed <- as.list(parse(file = path, keep.source = FALSE))
    exact <- c("keepInteger", "keepNA", "hexNumeric")
    texts <- lapply(parsed, function(x) paste(trimws(deparse(x, 500L, TRUE, exact)), collapse = "\n"))
    structure(as.character(texts), names = vapply(parsed, defined_by, ""))
  }

  # The name that a statement gives to a function or a constant, or "" if it may do more.
  defined_by <- function(x) {
    is_call_to <- function(x, names) is.call(x) && is.name(x[[1]]) && deparse(x[[1]]) %in% names
    if (!is_call_to(x, c("<-", "=")) || !is.name(x[[2]])) return("")
    is_constant <- all(all.names(x[[3]]) %in% c("c", "list", "-", ":"))
    if (is_constant || is_call_to(x[[3]], "function")) as.character(x[[2]]) else ""
  }

  # The statements of each script, including those that a function sources only when it is called.
  scripts <- function() {
    found <- list()
    while (length(waiting <- setdiff(sourced, names(found)))) {
      found[[waiting[1]]] <- statements <- statements_in(waiting[1])
      literal <- gregexpr('\\bsource\\((file = )?"\\K[^"]+(?="[,)])', statements, perl = TRUE)
      lapply(unlist(regmatches(statements, literal)), located)
    }
    found
  }

  # For each function, whether each of its parameters is required.
  signatures <- function() {
    lapply(Filter(is.function, as.list(globalenv(), all.names = TRUE)), function(f) {
      parameters <- as.list(formals(args(f)))
      code <- paste(deparse(body(f)), collapse = "")
      vapply(as.character(names(parameters)), function(name) {
        may_lack <- grepl(sprintf("missing(%s)", name), code, fixed = TRUE)
        identical(parameters[[name]], quote(expr = )) && !may_lack
      }, NA)
    })
  }

  # Loading a package may draw random numbers, so none is left for a replication to load.
  load_packages <- function(names) {
    suppressPackageStartupMessages(lapply(names, loadNamespace))
    NULL
  }

  # The DESCRIPTION of every package that is loaded, once those of `names` that exist are.
  load_installed <- function(names) {
    load_packages(Filter(function(name) length(find.package(name, quiet = TRUE)), names))
    vapply(loadedNamespaces(), function(name) file.path(find.package(name), "DESCRIPTION"), "")
  }

  versions <- function() {
    is_added <- function(name) !utils::packageDescription(name, fields = "Priority") %in% "base"
    added <- sort(Filter(is_added, loadedNamespaces()), method = "radix")
    number <- function(name) format(package_version(getNamespaceVersion(name)))
    list(format(getRversion()), vapply(added, number, ""))
  }

  # Calling ---------------------------------------------------------------------------------------

  # `text` is a call whose arguments are names, so that no message or fitted model spells out data.
  call_function <- function(text, arguments, seed, data_name = NULL, data = NULL) {
    if (!is.null(data_name)) arguments[data_name] <- list(unserialize(data))
    setwd(home)
    assign(".Random.seed", seed, globalenv())
    value <- eval(str2lang(text), arguments, globalenv())
    if (is.null(data_name)) packed(value) else plain(value)
  }

  first_line <- function(call) strtrim(deparse(call, 100L, nlines = 1)[1], 200)

  traceback_of <- function(error, calls) {
    lines <- vapply(calls, first_line, "")
    ours <- max(0, which(startsWith(lines, "eval(str2lang(text)"))[1:2], na.rm = TRUE)
    lines <- if (ours) lines[-seq_len(ours)] else character()
    lines <- lines[cumsum(grepl("^(\\.handleSimpleError|\\(function \\(error\\))", lines)) == 0]
    if (length(lines) > 30) lines <- c(lines[1:15], "...", lines[length(lines) - 14:0])
    call <- conditionCall(error)
    where <- if (is.null(call) || !ours) "" else paste0(" in ", first_line(call))
    heading <- if (length(lines)) c("Traceback (most recent call last):", paste0("  ", lines))
    paste(c(heading, paste0("Error", where, ": ", conditionMessage(error))), collapse = "\n")
  }

  # The value or the error of a request, its warnings, and the files that it opened.
  answer <- function(request) {
    warned <- failure <- calls <- NULL
    value <- tryCatch(
      withCallingHandlers(
        do.call(request[[1]], request[[2]]),
        error = function(error) calls <<- sys.calls(),
        warning = function(warning) {
          level <- getOption("warn") # from 2, R makes it an error
          if (level == 0 || level == 1) warned <<- union(warned, conditionMessage(warning))
          if (level < 2) tryInvokeRestart("muffleWarning")
        }
      ),
      error = function(error) {
        failure <<- enc2utf8(traceback_of(error, calls))
        NULL
      }
    )
    files <- if (length(opened)) opened
    opened <<- character()
    list(value, failure, plain(warned), files)
  }

  while (length(size <- readBin(connection, "integer"))) {
    reply <- encoded(answer(unserialize(readBin(connection, "raw", size))))
    writeBin(c(writeBin(length(reply), raw()), reply), connection)
  }
})
