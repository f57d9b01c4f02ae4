use std::time::Duration;

use leasehold::Store;
use leasehold::permit::Pool;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::open("sqlite:fleet.db").await?;
    let pool = Pool::builder(store, "crawlers", 2).open().await?;
    let permit = pool.acquire().await?;
    println!("crawler {} of {}, with token {}", permit.id(), permit.size(), permit.token());
    tokio::select! {
        () = tokio::time::sleep(Duration::from_secs(5)) => println!("done"),
        reason = permit.lost() => println!("stopping, because {reason}"),
    }
    permit.release().await;
    Ok(())
}
