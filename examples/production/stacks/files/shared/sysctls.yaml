machine:
  sysctls:
    fs.inotify.max_user_watches: "500000"
